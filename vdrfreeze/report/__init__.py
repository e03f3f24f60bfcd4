"""Comparisons, pictures, reports and exports. These work on values, and never see the store."""
