"""Rounds a text model's matrices to 8 bits. Activations are rounded as the graph runs."""

import logging
from pathlib import Path

import onnx

from vdrfreeze.workspace.runtime.graph import load_onnxruntime


def quantize(path: Path) -> None:
    """Replace a graph in float32, and its file of weights."""
    load_onnxruntime()
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(path)
    for weights in path.parent.glob(f"{path.name}_data"):
        weights.unlink()
    logging.disable(logging.WARNING)  # it advises steps that this graph does not need
    try:
        quantize_dynamic(
            model,
            path,
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=True,  # or sums would saturate on a processor without VNNI
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )
    finally:
        logging.disable(logging.NOTSET)
