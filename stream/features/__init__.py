"""What a model is told about a transaction: the catalogue, and one file for each family."""
