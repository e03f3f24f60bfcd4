"""Reads a benchmark's files into tasks, and the vectors, runs and predictions made for them."""
