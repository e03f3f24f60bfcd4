"""Cached work is done again when its revision is raised, and is found again when it is not."""

import base64
import hashlib
import json
import shutil

import numpy as np
import pytest

from support import builders
from support.command import ask
from vdrfreeze import version
from vdrfreeze.formats import index, vectors
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.retrieval import compress, fixed, maxsim, ranking_rules, top
from vdrfreeze.workspace.store import cache

SAMPLES = builders.SAMPLES / "1"


def computed(*arguments):
    """Return the stages that had work to do, with its amount."""
    return {stage: n for stage, n in ask(*arguments)["run"]["computed"].items() if n}


# Later stages are keyed by content, so an unchanged output spares them.
@pytest.mark.parametrize(
    ("work", "stage"),
    [
        ("draw", "rendering"),
        ("encode page", "encoding_pages"),
        ("encode query", "encoding_queries"),
        ("compress", "compressing"),
        ("search", "scoring"),
        ("import vectors", "importing"),
    ],
)
def test_raising_a_revision_repeats_that_stage_alone(work, stage, encoder, monkeypatch):
    if work == "import vectors":
        command = builders.random_vectors()
    else:
        command = ["eval", builders.documents(), "--encoder", encoder]
    first = computed(*command)
    assert computed(*command) == {}
    monkeypatch.setitem(cache.REVISIONS, work, cache.REVISIONS[work] + 1)
    assert computed(*command) == {stage: first[stage]}


def test_a_key_at_revision_1_is_that_of_the_first_release(monkeypatch):
    monkeypatch.setitem(cache.REVISIONS, "compress", 1)
    key = cache.CacheKeys("compress", "hac:k=32").key("digest", 7, None)
    assert key.hex() == "e0465e1bd50854804181c549f7da0983e263b26bad5b7e6b957010e962f2ad37"


def test_the_first_releases_store_still_spares_all_work(monkeypatch):
    envelope = json.loads((SAMPLES / "result" / "manifest.dsse.json").read_text())
    recorded = json.loads(base64.b64decode(envelope["payload"]))["predicate"]["run"]["versions"]
    libraries = {n: v for n, v in recorded.items() if n not in ("vdrfreeze", "python", "mupdf")}
    if version.installed(*libraries) != libraries:
        pytest.skip("keys cover the libraries' versions, and the sample was made with others")
    for work in cache.REVISIONS:
        monkeypatch.setitem(cache.REVISIONS, work, 1)
    for name in ("home", "documents", "encoder"):
        shutil.copytree(SAMPLES / name, name)
    assert computed("eval", "documents", "--encoder", "encoder") == {}


def item(name, tokens):
    """Return vectors that depend on no library's random numbers. The first is a context token."""
    numbers = np.frombuffer(hashlib.shake_256(name.encode()).digest(tokens * 18), np.uint8)
    numbers = numbers.reshape(tokens, 18)
    positions = numbers[:, 16:] / 255
    positions[:1] = np.nan
    return fixed.quantize(Embedding(numbers[:, :16] - 127.5, positions))


def compressed():
    sweeps = ["full:d=8/16,bits=16/8/1", "mean", "grid:k=4/6", "hac:d=8/16,k=3/9,w=0/0.1"]
    sweeps += ["hac:k=4,context=keep", "full:context=drop"]
    specs = [spec for sweep in sweeps for spec in index.parse(sweep)]
    pages = [item("long", 40), item("short", 3)]
    return [vectors.digest(compress.compress(page, [spec])[0]) for page in pages for spec in specs]


def searched():
    """Rank pages of which two are equal, and one is empty."""
    pages = [item(name, 6) for name in "abcadef"] + [item("empty", 0)]
    queries = [item(name, 3) for name in "axy"]
    scores = maxsim.scores(*(vectors.join([one.vectors for one in s]) for s in (queries, pages)))
    rankings = []
    for tie_rule in (ranking_rules.by_greater_id, ranking_rules.by_row):
        best = top.TopK(len(queries), 5, tie_rule([f"p{row}" for row in range(len(pages))]))
        best.add(np.arange(len(pages)), scores)
        rankings += [[rows.tolist(), found.tolist()] for rows, found in best.best()]
    return [scores.tolist(), rankings]


# For each exact stage: its revision, and the digest of what that revision gives.
GOLDEN = {
    "compress": (compressed, 1, "d1191ab0696cc7f999500035ce384e45e215f7ca1e9dbd544817b5e69c492835"),
    "search": (searched, 1, "ccbfc75fd975b3b1378868a419333581bb3de1162545547679146be26588bce1"),
}


@pytest.mark.parametrize("work", GOLDEN)
def test_an_exact_stages_output_changes_only_with_its_revision(work):
    output, revision, digest = GOLDEN[work]
    found = hashlib.sha256(json.dumps(output()).encode()).hexdigest()
    assert (cache.REVISIONS[work], found) == (revision, digest), (
        f"If the output of {work!r} was meant to change, raise its revision in cache.REVISIONS, "
        f"or stores will serve the old output. Then record that revision and {found} in GOLDEN."
    )
