"""Ranks the systems of many results, and says which to choose, for `show` and `report`."""
