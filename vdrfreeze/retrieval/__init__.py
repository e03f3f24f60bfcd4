"""Compresses pages' vectors and scores them by MaxSim, with the same bits on every machine.

Everything here is integer arithmetic, or single IEEE operations in a fixed order.
docs/scoring.md gives the reasoning.
"""
