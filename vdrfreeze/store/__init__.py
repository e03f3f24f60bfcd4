"""The content-addressed store.

1. A blob's name is the SHA-256 of its bytes, and it appears whole or not at all.
2. Blobs are written first, and whatever names them last, so a crash leaves no dangling name.
3. A blob is hashed again before a process first uses it. A damaged one counts as missing.
4. A step is a cached claim that some work gave some outcome. Losing one costs only time.
"""
