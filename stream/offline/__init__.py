"""The pipeline without a broker: backtest, comparison, tuning, report, simulator."""
