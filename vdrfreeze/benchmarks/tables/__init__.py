"""Reads users' tables and text files: Parquet, CSV, TSV and JSON, as people save them."""
