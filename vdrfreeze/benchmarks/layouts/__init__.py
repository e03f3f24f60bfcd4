"""The layouts: the ways in which a benchmark's files can hold its pages, queries and judgments."""

from vdrfreeze.benchmarks.layouts.readers import read

__all__ = ["read"]
