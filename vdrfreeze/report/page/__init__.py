"""Builds the report: the choice first, then the evidence, and the provenance last."""
