"""The `leakage` commands."""
