"""From a BENCH argument to tasks: resolving names, fetching and pinning files, and reading them."""
