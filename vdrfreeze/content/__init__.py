"""What a system reads of a page: its pixels, with a hash for each page, and its text."""
