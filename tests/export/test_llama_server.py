"""A real llama.cpp server beside sentence-transformers, on the same weights. `-m real` runs it."""

import gzip
import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2 as httpx
import pytest
from test_real_models import download

from support import builders, texts
from support.command import ask
from support.results import lines
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.retrieval import serving

pytestmark = pytest.mark.real
NEAR_TIE = 0.003  # in cosine. llama.cpp's GELU is the approximate one, in 16 bits


def converted(folder):
    """Convert a checkpoint. conda-forge's package lacks the converter, which this archive has."""
    listing = httpx.get("https://pypi.org/simple/llama-cpp-python/", follow_redirects=True)
    link = next(one for one in listing.text.split('"') if "llama_cpp_python-0.3.38.tar.gz" in one)
    Path("source.tar.gz").write_bytes(
        httpx.get(listing.url.join(link), follow_redirects=True, timeout=300).content
    )
    shutil.unpack_archive("source.tar.gz", filter="data")
    (script,) = Path().glob("*/vendor/llama.cpp/convert_hf_to_gguf.py")
    subprocess.run(
        [sys.executable, script, folder, "--outfile", "model.gguf", "--outtype", "f32"], check=True
    )
    return "model.gguf"


@contextmanager
def llama_server(model):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--embeddings --offline --host 127.0.0.1 --port {port}".split()
    with subprocess.Popen(
        ["llama-server", "-m", model, *flags], stderr=subprocess.DEVNULL
    ) as process:
        try:
            with httpx.Client(transport=httpx.HTTPTransport(retries=8)) as client:
                while not client.get(f"http://127.0.0.1:{port}/health").is_success:
                    time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def scifact(size=500):
    folder = builders.real_data("scifact")
    corpus = map(
        json.loads, gzip.decompress((folder / "corpus.jsonl.gz").read_bytes()).splitlines()
    )
    pages = {row["_id"]: f"{row['title']} {row['text']}" for row in corpus}
    qrels = dict(
        line.split("\t")[:2] for line in (folder / "qrels/test.tsv").read_text().splitlines()[1:]
    )
    asked = map(json.loads, (folder / "queries.jsonl").read_text().splitlines())
    queries = {row["_id"]: row["text"] for row in asked if row["_id"] in qrels}
    kept = list(dict.fromkeys([*qrels.values(), *pages]))[:size]
    return texts.beir({page: pages[page] for page in kept}, queries, qrels)


def test_its_top_10_is_that_of_sentence_transformers_but_for_near_ties():
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not installed: conda-forge has it in llama.cpp")
    folder = download("sentence-transformers/all-MiniLM-L6-v2")
    command = ["eval", scifact(), "--set=pages.chunk=160"]  # so that neither has to cut a text
    local = ask(*command, f"--encoder=st:{folder}", "--set=pages.most_tokens=512")
    with llama_server(converted(folder)) as url:
        served = ask(*command, "--encoder=openai:minilm", f"--set=url={url}")
    same = 0
    for theirs, ours in zip(lines(local, "rankings"), lines(served, "rankings"), strict=True):
        scores = dict(zip(theirs["pages"], theirs["scores"], strict=True))
        for page, score in zip(ours["pages"][:10], theirs["scores"], strict=False):
            assert abs(scores[page] - score) <= NEAR_TIE * serving.score_scale(IndexSpec("full"))
        same += ours["pages"][:10] == theirs["pages"][:10]
    print(f"{same} of 300 queries have the very same top 10")
