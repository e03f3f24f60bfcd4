"""From a PyTorch checkpoint to an encoder package. This is the only code that imports torch."""
