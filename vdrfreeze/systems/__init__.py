"""The systems that rank pages. Each implements `base.System`, and `workflows.evaluate` runs it."""
