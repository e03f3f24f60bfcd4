"""`rerun`: `repeat` runs a result's system again, and `changes` says what differs."""
