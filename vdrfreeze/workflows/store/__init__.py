"""The `store` commands."""
