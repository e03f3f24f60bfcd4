"""BM25 as MTEB's baseline defines it, in integers. `terms` cuts text, and `index` scores it."""
