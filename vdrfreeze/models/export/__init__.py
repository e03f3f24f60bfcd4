"""Exports a PyTorch checkpoint as an encoder package. No other code imports torch."""
