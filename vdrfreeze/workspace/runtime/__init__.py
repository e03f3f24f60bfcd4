"""Runs ONNX graphs on the device that was asked for, with settings that repeat their results.

Our own graphs are written as `.onnxtxt`, and scripts/make_graphs.py compiles them.
"""
