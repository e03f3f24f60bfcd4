"""`eval --ray`: the only code that imports Ray, and only once a cluster is named."""
