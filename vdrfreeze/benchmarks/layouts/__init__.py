"""Reads the layouts: the ways in which files hold a benchmark's pages, queries and qrels."""

from vdrfreeze.benchmarks.layouts.readers import read

__all__ = ["read"]
