"""From pages and queries to stored vectors: by an encoder, or from imported files."""
