"""`verify`: the verification itself, what a result claims, and the files written for CI."""
