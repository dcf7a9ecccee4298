"""The mathematics: intensity, mixed logistic regression, boosted trees. No I/O."""
