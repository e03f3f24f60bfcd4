"""Keys, DSSE envelopes and in-toto Statements. A verifier needs neither `keyring` nor `signing`."""
