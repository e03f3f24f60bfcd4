"""`rerun`: `systems` makes a result's system again, `repeat` runs it, and `changes` compares."""
