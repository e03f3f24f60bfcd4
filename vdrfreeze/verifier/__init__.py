"""Checks a result from its own files. All that can decide a verdict's `ok` lies here.

It uses no array, image, store or network library, so that an auditor can read all of it.
The signer is trusted to be who they are, and for nothing else. `verification` runs, in order:

1. `envelope`, `keys` and `signed_result`: a trusted key signed the manifest, and every file has
   its signed hash.
2. `retrieval`, `answers` or `leakage`, by `kinds`: every figure follows from those files,
   and `structure` holds the names, official counts and averages to the catalog.
   `parents` holds a derived result, such as a fusion, to the results that it carries.
3. The deeper levels, which it is handed from `vdrfreeze.reproduce`. Only they can tell whether the
   files follow from the benchmark and the model.
4. `policy`: the result meets the user's rules.

`stated` then lists what no check covered.
"""
