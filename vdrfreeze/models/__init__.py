"""Models, which turn pages and queries into vectors, or pairs of them into scores.

`finding` is the one door: it gives a `base.Model` by a user's name for it, or by a result's record.
`encoding` and `pairs` run any model through the cache. `packages` has those that are ONNX graphs,
`libraries` those that their makers' library runs, and `export` makes a package from a checkpoint.
"""
