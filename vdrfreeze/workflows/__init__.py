"""One module for each command: what it does, with no terminal in sight."""
