"""Simulated traffic through a pipeline of its own, shown in the terminal."""
