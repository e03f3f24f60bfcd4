"""Grades parsed pages after OmniDocBench v1.5.

It is not the official scorer, and it needs the extra `parsing`.
"""
