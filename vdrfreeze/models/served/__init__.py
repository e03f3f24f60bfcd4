"""Models that a server runs. `shapes` has each vendor's requests, and `server` sends them."""
