"""The one way to write what a user asked for: a file, or a folder of files.

An output replaces only one of the same kind that we wrote, and that nobody has changed since.
Anything else is the user's, and stops the command before its work unless --force is given.
"""
