"""Sets the scores in MTEB's result files beside ours. Nothing in those files can be verified."""
