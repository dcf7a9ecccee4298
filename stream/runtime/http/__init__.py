"""A worker's HTTP interface."""
