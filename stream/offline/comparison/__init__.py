"""Every decider side by side, and the analyses of the papers behind them."""
