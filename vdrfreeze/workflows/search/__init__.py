"""`search`: answers one query, from a result's system and index or from a folder."""
