"""From pages to pixels, with a hash for each page."""
