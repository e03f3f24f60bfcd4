"""colpali-engine without torchvision, which it reaches only for a function that has a twin."""

import sys
from importlib import import_module

QWEN = "transformers.models.qwen2_vl.image_processing"
sys.modules[f"{QWEN}_qwen2_vl"] = import_module(f"{QWEN}_pil_qwen2_vl")
engine = import_module("colpali_engine.models")
