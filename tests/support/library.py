"""An interpreter whose model libraries are the stand-in, and models for it."""

import json
import sys
from pathlib import Path

POOLING = [{"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}]


def interpreter(folder="environment", version="6.3.0"):
    """It has nothing of ours on its path, and notes each of its starts in the file `starts`."""
    folder = Path(folder).resolve()
    folder.mkdir(exist_ok=True)
    (folder / "stand_in.py").write_text(Path(__file__).with_name("stand_in.py").read_text())
    for name in ("torch", "transformers", "sentence_transformers", "mteb"):
        (folder / f"{name}.py").write_text("from stand_in import *")
        (folder / f"{name}.dist-info").mkdir(exist_ok=True)
        (folder / f"{name}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}")
    (folder / "vdrfreeze.py").write_text("raise ImportError('nothing of ours is here')")
    python = folder / "python"
    start = f'PYTHONPATH="{folder}" OPENBLAS_NUM_THREADS=1 exec "{sys.executable}" "$@"'
    python.write_text(f'#!/bin/sh\necho >> "{folder}/starts"\n{start}\n')
    python.chmod(0o755)
    return python


def starts(python):
    log = python.with_name("starts")
    return len(log.read_text()) if log.exists() else 0


def model_files(config=None, modules=POOLING, **weights):
    files = {"config.json": config or {}, "modules.json": modules, "model.safetensors": weights}
    return {name: json.dumps(value).encode() for name, value in files.items() if value is not None}


def reranker_files(**weights):
    config = {"architectures": ["BertForSequenceClassification"]}
    return model_files(config, None, **{"modality": "text"} | weights)
