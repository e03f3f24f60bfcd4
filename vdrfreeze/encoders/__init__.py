"""Encoder packages: folders of data, run on onnxruntime by a few preprocessing families."""
