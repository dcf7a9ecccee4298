"""Fuzz targets. Each takes any bytes, and raises only if the code under test has a fault."""
