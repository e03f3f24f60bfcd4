"""Keys, DSSE envelopes and in-toto Statements."""
