"""Compile each `.onnxtxt` in the package to the `.onnx` beside it."""

from pathlib import Path

import onnx

for source in (Path(__file__).parents[1] / "vdrfreeze").rglob("*.onnxtxt"):
    onnx.save(onnx.parser.parse_model(source.read_text()), source.with_suffix(".onnx"))
