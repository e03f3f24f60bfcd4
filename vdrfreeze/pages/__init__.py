"""Turns PDFs and stored images into RGB pixels, and hashes and degrades those."""
