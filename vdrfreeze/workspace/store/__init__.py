"""The store keeps files under their SHA-256, and caches the work that was done on them.

1. A blob's name is the SHA-256 of its bytes, and it appears whole or not at all.
2. Blobs are written first, and whatever names them last, so a crash leaves no dangling name.
   A cache record may outlive a blob that `store gc` removed; that work is then done again.
3. `Blobs.holds` hashes a blob before a process first relies on it. A damaged one counts as missing.
4. A cache record says that some work gave some outcome. Losing one costs only time: the index
   that finds a result's vectors by their content is rebuilt from the shards.
5. The notes in `kept/`, `brought/`, `pages/` and `scored/` are not cached work, and cannot be
   rebuilt.
"""
