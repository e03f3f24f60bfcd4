"""Runs a model in its makers' library, sentence-transformers or MTEB, from files that we pin.

- `spec` defines its settings, and `checkpoint` reads what its files say about it.
- `script/worker.py` calls the library, and `process` starts it and talks to it.
- `loading` loads a model there, and checks it. `describe` tries it out before its first use.
- `library_model` is the model as `finding` gives it.
"""
