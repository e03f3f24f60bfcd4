"""onnxruntime, on the device that was asked for, with repeatable settings.

Our own graphs are written as `.onnxtxt`, and scripts/make_graphs.py compiles them.
"""
