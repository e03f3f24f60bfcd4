"""Models that are ONNX graphs. `package` is the model, and `families` has each kind's code."""
