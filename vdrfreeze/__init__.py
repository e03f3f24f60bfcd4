"""Visual document retrieval scores that a stranger can re-derive."""
