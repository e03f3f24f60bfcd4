"""How each command's outcome is shown in a terminal."""
