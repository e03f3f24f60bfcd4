"""Pins the files of a model that is not one of our packages.

`snapshot` fetches and pins them, and `own_code` finds whatever in them would run code.
"""
