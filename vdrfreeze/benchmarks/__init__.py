"""The catalog, and the readers that turn a benchmark's files into tasks."""
