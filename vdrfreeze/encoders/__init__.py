"""Turns pages and queries into vectors.

An encoder package is a folder of data: settings, a tokenizer and ONNX graphs. It names one of a few
preprocessing families (families.py), whose code prepares the inputs and runs the graphs.
"""
