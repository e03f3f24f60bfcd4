"""Describes the built-in benchmarks as data: where their files are, and their tasks."""
