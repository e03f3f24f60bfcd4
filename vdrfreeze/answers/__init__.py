"""Grades predictions against references, one prediction at a time. No scorer runs a model."""
