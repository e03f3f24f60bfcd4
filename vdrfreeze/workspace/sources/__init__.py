"""Brings files into the store from the Hub, HTTP and folders. It is the only network code."""
