"""Files that are made from the code's own declarations, by `make generate`."""
