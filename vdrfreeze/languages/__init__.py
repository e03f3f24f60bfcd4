"""Scripts and languages: which there are, which a text is in, and how each is read and stemmed."""
