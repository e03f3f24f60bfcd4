"""Writes a result in the forms that leaderboards take. Each exporter yields files."""
