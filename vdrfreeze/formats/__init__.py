"""Typed, versioned schemas: the values that the layers exchange and that users store."""
