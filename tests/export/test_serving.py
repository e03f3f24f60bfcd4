"""The indexes beside their makers' libraries, and the manual's recipes in embedded engines."""

import re

import numpy as np
import pyarrow.parquet as pq
import pytest

import vdrfreeze
from support import builders, results
from support.command import ask, run
from vdrfreeze.formats import index
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.retrieval import compress, fixed, muvera
from vdrfreeze.retrieval.kernels import REFERENCE

RESCORE = 15
SPECS = [
    "full",
    "pool:d=16,factor=3,bits=8",
    "full:bits=1,query_bits=1",
    "muvera:k=3,p=8,r=4",
    f"hac:k=4,bits=1,rescore={RESCORE}",
]


def tokens(count, width, seed):
    """Unit vectors that gather around a few topics, as a page's do, as they are stored."""
    random = np.random.default_rng(seed)
    topics = random.normal(size=(5, width))
    near = topics[random.integers(5, size=count)] + random.normal(size=(count, width))
    return fixed.round_unit(near)


@pytest.mark.parametrize("factor", [1.5, 2, 3, 7])
@pytest.mark.parametrize("count", [1, 2, 3, 8, 61, 300])
def test_pool_gives_the_partitions_of_sentence_transformers(count, factor):
    torch = pytest.importorskip("torch")
    pooling = pytest.importorskip("sentence_transformers.multi_vector_encoder.modules")
    stored = tokens(count, 32, seed=count)
    page = torch.tensor(stored / fixed.SCALE, dtype=torch.float32, requires_grad=True)
    pooler = pooling.HierarchicalTokenPooling(pool_factor=factor, normalize_embeddings=False)
    (means,) = pooler.pool([page])
    # A token's gradient comes from its own cluster alone, and so gives that cluster's number.
    (means[:, 0] * torch.arange(len(means))).sum().backward()
    theirs = page.grad[:, 0].numpy()

    specs = index.parse(f"pool:factor={factor}")
    (labels,) = compress.groups(Embedding(stored), specs, REFERENCE)
    ours = np.arange(count) if labels is None else labels
    assert np.array_equal(ours[:, None] == ours, theirs[:, None] == theirs)
    pooled = vdrfreeze.compress(stored, str(specs[0]))
    expected = torch.nn.functional.normalize(means.detach()).numpy()
    assert np.abs(pooled[ours] - expected[theirs.astype(int)]).max() < 1e-4


@pytest.mark.parametrize(
    ("text", "width", "count"),
    [("muvera", 128, 200), ("muvera", 128, 3), ("muvera:k=3,p=24,r=5", 24, 9)],
)
def test_muvera_follows_fastembed_given_the_same_projections(text, width, count):
    postprocess = pytest.importorskip("fastembed.postprocess")
    (spec,) = index.parse(text)
    theirs = postprocess.Muvera(width, spec.k, spec.p, spec.r)
    hyperplanes, theirs.dim_reduction_projections = muvera.projections(spec, width)
    for simhash, planes in zip(theirs.simhash_projections, hyperplanes, strict=True):
        simhash.simhash_vectors = planes
    stored = tokens(count, width, seed=1)
    rounding = 0.51 / fixed.SCALE

    (page,) = muvera.encode_page(stored, spec) / fixed.SCALE
    scale = 2 * np.sqrt(spec.r * 2**spec.k)
    assert page == pytest.approx(
        theirs.process_document(stored / fixed.SCALE) / scale, abs=rounding
    )
    (query,) = muvera.encode_query(stored, spec) / fixed.SCALE
    expected = theirs.process_query(stored / fixed.SCALE)
    assert query == pytest.approx(expected / np.linalg.norm(expected), abs=rounding)


def recipe(engine):
    manual = (builders.ROOT / "docs" / "serving.md").read_text(encoding="utf-8")
    return re.search(rf"\n## {engine}\n.*?```python\n(.*?)```", manual, re.DOTALL)[1]


@pytest.mark.parametrize(
    ("engine", "module"), [("Qdrant", "qdrant_client"), ("LanceDB", "lancedb")]
)
def test_the_manuals_recipe_returns_our_top_10(engine, module, tmp_path, monkeypatch):
    pytest.importorskip(module)
    pages = {f"p{number}": tokens(5 + number % 9, 32, number) for number in range(40)}
    queries = {f"q{number}": tokens(6, 32, number) for number in range(4)}
    pages["it's empty"] = np.zeros((1, 32))
    command = builders.with_vectors(pages, queries, {query: {"p0": 1} for query in queries})
    result = ask(*command, *(f"--index={spec}" for spec in SPECS))
    result["path"] = tmp_path / result["path"]
    for number, spec in enumerate(SPECS):
        (tmp_path / str(number)).mkdir()
        monkeypatch.chdir(tmp_path / str(number))
        run("export", result["path"], "--format=vectors", "--index", spec, "--out=index")
        served = {}
        exec(recipe(engine), served)
        rows = pq.read_table("index/queries.parquet").to_pylist()
        for query, ours in zip(rows, results.lines(result, "rankings", score=number), strict=True):
            found = served["search"](query, rescore=RESCORE if "rescore" in spec else 0)
            score_of = dict(zip(ours["pages"], ours["scores"], strict=True))
            assert len(set(found)) == 10
            # Pages may change places only where float32 cannot tell their scores apart.
            assert [score_of[page] for page in found] == pytest.approx(
                ours["scores"][:10], rel=1e-6
            )
        if "client" in served:
            served["client"].close()
