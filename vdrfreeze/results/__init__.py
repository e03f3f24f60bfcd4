"""Results: `result` opens one, and the other modules put one together, sign it and keep it."""
