"""The pipeline and its caching: what each command does, with no terminal in sight."""
