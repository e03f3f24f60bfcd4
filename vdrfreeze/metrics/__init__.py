"""Retrieval metrics for graded judgments with many positives, and their averages."""
