"""Finds a benchmark's queries and pages in a training set."""
