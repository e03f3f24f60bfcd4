"""The indexes beside their makers' libraries, and the manual's recipes in embedded engines."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

import vdrfreeze
from support import builders, results, texts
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
    return re.search(rf"\n#+ {engine}\n.*?```python\n(.*?)```", manual, re.DOTALL)[1]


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
        served["load"]("index")
        rows = pq.read_table("index/queries.parquet").to_pylist()
        for query, ours in zip(rows, results.lines(result, "rankings", score=number), strict=True):
            found = served["search"](query, rescore=RESCORE if "rescore" in spec else 0)
            score_of = dict(zip(ours["pages"], ours["scores"], strict=True))
            assert len(set(found)) == 10
            # Pages may change places only where float16 cannot tell their scores apart.
            assert [score_of[page] for page in found] == pytest.approx(
                ours["scores"][:10], rel=1e-3
            )
        if "client" in served:
            served["client"].close()


def top_10s_agree(found, ranking, tolerance):
    score_of = dict(zip(ranking["pages"], ranking["scores"], strict=True))
    assert [score_of[page] for page in found] == pytest.approx(
        ranking["scores"][:10], rel=tolerance
    )


@pytest.mark.parametrize("method", ["rrf", "minmax"])
def test_the_exported_hybrid_returns_our_top_10_also_for_a_new_query_and_a_new_page(method):
    pytest.importorskip("qdrant_client")
    pages = [" ".join(texts.text_of(key).split()[: 3 + key % 4]) for key in range(150)]
    questions = "query,document,pages\nred barn,a.pdf,1\nblue sky,a.pdf,2\n"
    builders.write("docs", {"a.pdf": builders.text_pdf(*pages), "questions.csv": questions})
    dense = texts.write_dense_package(Path("dense"))
    made = ask(
        "eval", "docs", "--encoder=bm25", "--encoder", dense, "--fuse", method, "--weights=2,1"
    )["results"][-1]
    run("export", made["path"], "--format=vectors", "--out=index")
    served = {}
    exec(recipe("Qdrant") + recipe("A hybrid"), served)
    asked = vdrfreeze.encode(made["path"], queries=["red barn", "blue sky", "zebra oak"])
    for query, ranking in zip(asked, results.lines(made, "rankings"), strict=False):
        top_10s_agree(served["search_hybrid"](query), ranking, 1e-3)
    hits = ask("search", made["path"], "zebra oak")["hits"]
    assert served["search_hybrid"](asked[2]) == [hit["page"] for hit in hits]

    new = {
        "b.pdf": builders.text_pdf("zebra oak"),
        "questions.csv": f"{questions}zebra oak,b.pdf,1\n",
    }
    builders.write("docs", new)
    served["add_to_hybrid"](vdrfreeze.encode(made["path"], pages=["docs/b.pdf"]))
    grown = results.lines(ask("rerun", made["path"], "--on=docs"), "rankings")
    for query, ranking in zip(asked, grown, strict=True):
        top_10s_agree(served["search_hybrid"](query), ranking, 0.01)
    assert served["search_hybrid"](asked[2])[0] == "b.pdf#page=1"
    served["client"].close()


def test_the_largest_page_that_qdrant_takes_fits_a_request():
    pytest.importorskip("qdrant_client")
    served = {}
    exec(recipe("Qdrant"), served)
    served["client"].close()
    sizes = []
    served["client"] = SimpleNamespace(
        upsert=lambda _, points: sizes.append(sum(len(p.model_dump_json()) for p in points))
    )
    page = (tokens(8191, 128, 0) / fixed.SCALE).astype(np.float32)
    served["add"](
        [{"id": "p", "document": "d", "page": 1, "vectors": page, "full_vectors": page}] * 2
    )
    assert len(sizes) == 2 and max(sizes) < 32 * 2**20
