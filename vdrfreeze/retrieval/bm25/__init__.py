"""BM25, in integers. `terms` cuts text, and `index` scores it."""
