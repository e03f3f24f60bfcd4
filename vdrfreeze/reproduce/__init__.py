"""The depths of `verify` that redo the work: reading the inputs, scoring, and encoding."""
