"""Trained weights on real pages. These take minutes, so only `-m real` runs them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import oracle
import peft
import pymupdf
import pytest
import torch
import transformers as hf
from PIL import Image

from support import builders, results
from support.colpali import engine
from support.command import run, run_apart
from support.environment import USERS_ENVIRONMENT

pytestmark = pytest.mark.real
WITHOUT_TORCH = Path(__file__).parents[2] / ".venv" / "bin" / "vdrfreeze"


def download(name):
    script = (
        "from huggingface_hub import snapshot_download as get;"
        f"print(get({name!r}, allow_patterns=['*.json', '*.safetensors', '*.model']))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=USERS_ENVIRONMENT, capture_output=True, text=True
    )
    if done.returncode:
        pytest.skip(f"{name} cannot be downloaded")
    return done.stdout.strip()


def real_pages():
    for path in sorted(builders.real_data("mmlongbench-small").rglob("*.pdf")):
        with pymupdf.open(path) as document:
            for page in document:
                pixmap = page.get_pixmap(dpi=144)
                image = Image.frombytes("RGB", (pixmap.width, pixmap.height), pixmap.samples)
                yield f"{path.name}#page={page.number + 1}", image


def test_siglip_ranks_as_pytorch_does():
    bench, name = builders.real_data("mmlongbench-small"), "google/siglip-base-patch16-224"
    folder = download(name)
    environment = USERS_ENVIRONMENT | {"VDRFREEZE_HOME": os.environ["VDRFREEZE_HOME"]}
    run_apart("encoder", "export", name, "--out", "package", env=environment)
    command = [WITHOUT_TORCH, "eval", bench, "--encoder", "package", "--index", "full", "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    model, processor = (
        hf.SiglipModel.from_pretrained(folder),
        hf.AutoProcessor.from_pretrained(folder),
    )
    pages = {page: oracle.embed_page(model, processor, image)[0] for page, image in real_pages()}
    questions = json.loads(next(bench.rglob("*.json")).read_text())
    for line in results.lines(result, "rankings"):
        query = oracle.embed_query(model, processor, questions[int(line["query"])]["question"])[0]
        cosines = [
            pages[p] @ query / np.linalg.norm(pages[p]) / np.linalg.norm(query)
            for p in line["pages"]
        ]
        assert np.array(line["scores"]) / 32767**2 == pytest.approx(cosines, abs=1e-4)
        assert np.diff(cosines).max() < 1e-4  # the same order, but for 16-bit rounding
    print("nDCG@10", results.metrics(result)["ndcg@10"])
    assert results.metrics(result)["ndcg@10"] > 0.3


def test_smolvlm_with_a_seeded_head_and_an_adapter_matches_colpali_engine():
    """The head is random, so this shows fidelity and nothing about retrieval."""
    images = [image for _, image in real_pages()][::45]
    folder = download("HuggingFaceTB/SmolVLM-256M-Instruct")
    torch.manual_seed(0)
    model = engine.ColIdefics3.from_pretrained(folder, dtype=torch.float32)
    processor = engine.ColIdefics3Processor.from_pretrained(folder)
    model.save_pretrained("base")
    processor.save_pretrained("base")
    targets = r".*text_model.*(q_proj|v_proj|down_proj)|linear"
    config = peft.LoraConfig(r=8, lora_alpha=1, target_modules=targets, init_lora_weights=False)
    adapted = peft.get_peft_model(model, config).eval()
    adapted.save_pretrained("adapter", save_embedding_layers=False)

    run("encoder", "export", "adapter", "--base", "base", "--out", "package")
    ours, query = oracle.start(Path("package")), "How many people were surveyed in 2018?"
    pairs = [(ours.encode_queries([query])[0], oracle.embed_query(adapted, processor, query))]
    for image in images:
        found = ours.encode_pages([ours.prepare(image)])[0]
        pairs.append((found, oracle.embed_page(adapted, processor, image)))
    least = min(oracle.least_cosine(*pair) for pair in pairs)
    print("least token cosine", least)
    assert least >= 0.9999
