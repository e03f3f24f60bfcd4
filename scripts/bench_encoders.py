"""Race exported graphs against PyTorch, and measure their memory. `just bench` runs this.

Both sides get the same inputs and one thread, in float32. They take turns, and each keeps its least
CPU time. Arguments choose among siglip, smolvlm, colbert, int8 and memory. It downloads about 2 GB.
"""

import shutil
import sys
import time
import timeit
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from vdrfreeze.cli.command import Services
from vdrfreeze.formats.base import Source
from vdrfreeze.formats.settings import parse_settings
from vdrfreeze.workspace.snapshot import of_sources

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "export"))

import numpy as np
import peak_memory
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import save_file

from vdrfreeze.formats.encoder import with_settings
from vdrfreeze.formats.page_text import PageText
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.models import checking
from vdrfreeze.models.export import parity, tracing, vision, visual_model
from vdrfreeze.models.export.checkpoint import Checkpoint
from vdrfreeze.models.export.reference import Retriever
from vdrfreeze.models.packages import families
from vdrfreeze.models.recipes import Recipe
from vdrfreeze.models.running import Package, PageInput
from vdrfreeze.workspace.runtime.graph import CPU

ROUNDS = 3
PAGE = checking.probe_pages("pixels")[0]
QUERY = checking.QUERIES[1]


def race(title, ours, theirs):
    """Print both sides' times, and how closely their vectors agree."""
    seconds = {ours: np.inf, theirs: np.inf}
    outputs = {}
    for _ in range(ROUNDS):
        for work in seconds:
            start = time.process_time()
            with torch.inference_mode():
                outputs[work] = work()
            seconds[work] = min(seconds[work], time.process_time() - start)
    cosine = parity.FLOAT32.closeness(outputs[ours][0], Embedding(np.asarray(outputs[theirs])))
    print(
        f"  {title:<32}ours {seconds[ours]:6.3f} CPU s, PyTorch "
        f"{seconds[theirs] / seconds[ours]:.2f}x our time, least cosine {cosine:.7f}",
        flush=True,
    )


def download(name, folder):
    """Return a checkpoint whose files are linked into `folder`."""
    snapshot = snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "vocab.txt"])
    (folder / "checkpoint").mkdir()
    for path in Path(snapshot).iterdir():
        (folder / "checkpoint" / path.name).symlink_to(path)
    source = Source(folder=str(folder / "checkpoint"))
    files = of_sources(Services().open().fetcher, name, {"model": source})
    return Checkpoint(files, folder / "checkpoint", None, {})


def export_visual(checkpoint, attention, folder, settings=()):
    """Write the graphs as `encoder export` does, and return them and the model that they are of."""
    retriever = Retriever(checkpoint, attention)
    spec = with_settings(
        visual_model.spec(checkpoint, retriever, Recipe(), None), parse_settings(settings)
    )
    visual_model.write_tokenizer(checkpoint, folder, prompts_are_whole=False)
    tracing.write_graphs(retriever, folder, float16=False)
    retriever.vlm.set_attn_implementation("sdpa")  # transformers' default, and its fastest here
    return families.start(Package(spec, folder, CPU)), retriever


def bench_siglip(folder):
    ours, theirs = export_visual(download("google/siglip-base-patch16-224", folder), None, folder)
    page = ours.prepare(PAGE)
    query = ours.prepare_query(QUERY)
    race("SigLIP, a page", lambda: ours.encode_pages([page]), lambda: theirs.encode(page))
    race("SigLIP, a query", lambda: ours.encode_queries([QUERY]), lambda: theirs.encode(query))


def bench_smolvlm(folder):
    """A page is 13 tiles, and then 874 tokens through the language model. Time one of each."""
    checkpoint = download("HuggingFaceTB/SmolVLM-256M-Instruct", folder)
    save_file({"linear.weight": torch.randn(128, 576)}, checkpoint.base / "head.safetensors")
    ours, theirs = export_visual(checkpoint, "causal", folder, ["pages.split=false"])
    tile = ours.prepare(PAGE)
    query = ours.prepare_query(QUERY)
    text = query._replace(ids=np.resize(query.ids, 874))
    for title, prompt in {"a tile": tile, "874 tokens": text, "a query": query}.items():
        race(
            f"SmolVLM, {title}",
            lambda prompt=prompt: ours.encode_pages([prompt]),
            lambda prompt=prompt: theirs.encode(prompt),
        )


def bench_colbert(folder):
    from vdrfreeze.models.export.text_model import TextModel

    checkpoint = download("colbert-ir/colbertv2.0", folder)
    exported = TextModel(checkpoint, "colbert")
    spec = with_settings(exported.spec(checkpoint), {"pages.most_tokens": 300})
    exported.write_tokenizer(folder)
    exported.write_graphs(folder, float16=False)
    ours = families.start(Package(spec, folder, CPU))
    theirs = exported.model
    theirs[0].auto_model.set_attn_implementation("sdpa")
    theirs[0].document_length = 300
    page = PageInput("", PageText(source="provided", text=parity.TEXTS[1]))
    race(
        "ColBERT, a page of 300 tokens",
        lambda: ours.encode_pages([ours.prepare(page)]),
        lambda: theirs.encode_document(page.text.text),
    )
    race(
        "ColBERT, a query", lambda: ours.encode_queries([QUERY]), lambda: theirs.encode_query(QUERY)
    )


def bench_int8(folder):
    from vdrfreeze.models.export import int8
    from vdrfreeze.models.export.text_model import TextModel

    checkpoint = download("sentence-transformers/all-MiniLM-L6-v2", folder)
    exported = TextModel(checkpoint, "bi-encoder")
    exported.write_tokenizer(folder)
    exported.write_graphs(folder, float16=False)
    shutil.copytree(folder, folder / "int8", ignore=shutil.ignore_patterns("checkpoint"))
    int8.quantize(folder / "int8/model.onnx")
    page = PageInput("", PageText(source="provided", text=parity.TEXTS[1]))
    seconds = []
    for own in (folder, folder / "int8"):
        model = families.start(Package(exported.spec(checkpoint), own, CPU))
        work = partial(model.encode_pages, [model.prepare(page)])
        seconds.append(min(timeit.repeat(work, timer=time.process_time, repeat=30, number=1)))
    print(
        f"  MiniLM, a page: int8 is {seconds[0] / seconds[1]:.2f}x as fast as float32", flush=True
    )


def bench_memory(folder):
    """Run two blocks of Qwen2.5-VL's full width, one with windows and one without."""
    from transformers.models.qwen2_5_vl import modeling_qwen2_5_vl as qwen

    config = qwen.Qwen2_5_VLVisionConfig(depth=2, fullatt_block_indexes=[1], hidden_size=1280)
    tower = vision.Patches(qwen.Qwen2_5_VisionTransformerPretrainedModel(config))
    cells = torch.cartesian_prod(torch.arange(6), torch.arange(2))
    examples = {"pixel_values": torch.zeros(12, 3 * 2 * 14 * 14), "patch_cells": cells}
    inputs = {name: (example, {0: "patches"}) for name, example in examples.items()}
    tracing.write_graph(tower, inputs, folder / "vision.onnx")
    for tokens in (768, 3072):
        peak = peak_memory.measure(folder / "vision.onnx", tokens)
        print(f"  Qwen2.5-VL's vision, {tokens:,} tokens: {peak / 1e6:,.0f} MB", flush=True)


BENCHES = {
    "siglip": bench_siglip,
    "smolvlm": bench_smolvlm,
    "colbert": bench_colbert,
    "int8": bench_int8,
    "memory": bench_memory,
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    print("\nExported encoders")
    for chosen in sys.argv[1:] or BENCHES:
        with TemporaryDirectory() as scratch:
            BENCHES[chosen](Path(scratch))
