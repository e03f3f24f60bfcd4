"""What a command works with: the store, the sources of files, the machine, and any cluster."""
