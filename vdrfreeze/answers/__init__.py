"""Scorers of predictions. Each judges one prediction at a time, and none runs a model."""
