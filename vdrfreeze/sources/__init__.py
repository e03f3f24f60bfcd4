"""Getting files into the store from the Hub, from HTTP and from folders: the only network code."""
