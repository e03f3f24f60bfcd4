"""Runs jobs on a Ray cluster, for `eval --ray`.

This is the only code that imports Ray, and it does so only once a cluster is named.
"""
