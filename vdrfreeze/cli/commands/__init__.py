"""The commands: their flags and help, and the calls of a workflow and a view."""
