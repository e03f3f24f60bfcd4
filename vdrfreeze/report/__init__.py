"""Builds comparisons, heat maps, reports and exports from values, without the store."""
