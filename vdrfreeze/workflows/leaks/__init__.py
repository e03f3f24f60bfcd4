"""Finds a benchmark in training data and takes it out, for the `leakage` commands."""
