"""The systems that rank pages. `spec` describes one, `base` says what it does, `kinds` finds it."""
