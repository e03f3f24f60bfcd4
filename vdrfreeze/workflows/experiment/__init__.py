"""Experiments: `plan` reads and checks the file, and `run` scores its systems."""
