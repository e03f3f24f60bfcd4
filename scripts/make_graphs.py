"""Compile each `.onnxtxt` in the package to the `.onnx` beside it."""

from pathlib import Path

import onnx

PACKAGE = Path(__file__).parents[1] / "vdrfreeze"

for source in PACKAGE.rglob("*.onnxtxt"):
    model = onnx.parser.parse_model(source.read_text())
    onnx.save(model, source.with_suffix(".onnx"))
