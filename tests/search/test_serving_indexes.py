"""The indexes that engines serve: token pooling, row means, MUVERA, Hamming and two stages."""

import numpy as np
import pytest

from support import builders, results
from support.command import ask, run
from support.one_query import UNIT, ranking
from vdrfreeze.formats import index, vectors
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.retrieval import compress, fixed

SPECS = [
    "pool:factor=1.5/3",
    "rows",
    "muvera",
    "muvera:d=8,k=2,p=8,r=3,rescore=4",
    "full:bits=1,query_bits=1",
    "hac:k=4,bits=1,query_bits=1,rescore=5",
]


def flags(*specs):
    return [f"--index={spec}" for spec in specs]


def rankings_by_index(result):
    scores = result["tasks"][0]["results"]
    return {s["index"]: results.lines(result, "rankings", 0, n) for n, s in enumerate(scores)}


def test_every_kernel_gives_the_same_result_and_it_verifies(new_home):
    command = [*builders.random_vectors(width=24), *flags(*SPECS)]
    reference = ask(*command, "--kernel=numpy")
    run("verify", reference["path"], "--depth=scores")
    for kernel in ("auto", "onnx"):
        new_home(kernel)
        assert ask(*command, "--kernel", kernel)["result_id"] == reference["result_id"]


def test_the_entries_have_the_same_bits_on_every_machine():
    numbers = (np.arange(40 * 24).reshape(40, 24) ** 2 * 31 + 7) % 1009 - 504
    page = fixed.quantize(Embedding(numbers, np.arange(80).reshape(40, 2) % 5 / 4))
    found = {}
    for text in ("pool", "rows", "muvera"):
        (entry,) = compress.compress(page, index.parse(text))
        found[text] = vectors.digest(entry)[:16]
    assert found == {
        "pool": "0fc679ead8cf3d77",
        "rows": "a01d7c835f712f5c",
        "muvera": "0a0a47917cc391e4",
    }


def test_pool_keeps_the_first_token_and_merges_the_nearest_of_the_others():
    page = [(1, 0, 0), (1, 0.1, 0), (0, 0, 1), (1, -0.1, 0), (0, 0.1, 1), (0, -0.1, 1)]
    (entry,) = compress.compress(
        fixed.quantize(Embedding(np.array(page))), index.parse("pool:factor=2")
    )
    assert entry.vectors.tolist() == [[32767, 0, 0], [32767, 0, 0], [0, 0, 32767]]


@pytest.mark.parametrize(("spec", "kept", "score"), [("rows", 3, 2), ("rows:context=drop", 2, 1)])
def test_rows_averages_the_tokens_at_each_height(spec, kept, score):
    places = {"a": [None, [0, 0], [1, 0], [0, 1], [1, 1]]}
    scores, measured = ranking({"a": np.eye(5)}, [(1, 0, 0, 0, 0), (0, 1, 1, 0, 0)], spec, places)
    assert (measured["vectors"], scores["a"]) == (kept, pytest.approx(score, abs=1e-3))


def test_hamming_scores_are_the_width_less_twice_the_distance():
    random = np.random.default_rng(0)
    pages = {name: random.normal(size=(6, 21)) for name in "abc"}
    query = random.normal(size=(4, 21))
    scores, _ = ranking(pages, query, "full:bits=1,query_bits=1")
    for name, page in pages.items():
        distances = ((query[:, None] > 0) != (page > 0)).sum(axis=2)
        assert round(scores[name] * UNIT) == (21 - 2 * distances.min(axis=1)).sum()


def test_muvera_ranks_a_page_with_no_vectors_last_and_cuts_a_long_encoding_to_unit_length():
    pages = {"a": np.eye(16)[:3], "b": np.eye(16)[3:], "empty": np.zeros((1, 16))}
    scores, score = ranking(pages, np.eye(16)[:2], "muvera")
    assert (list(scores), scores["empty"]) == (["a", "b", "empty"], None)
    assert score["bytes"] == 2 * (20 * 2**5 * 16) * 2

    (spec,) = index.parse("muvera:k=1,p=1,r=1")
    aligned = compress.muvera.projections(spec, 16).signs[0].T
    (entry,) = compress.compress(fixed.quantize(Embedding(aligned)), [spec])
    assert entry.vectors.tolist() == [[23170, 23170]]


@pytest.mark.parametrize("protocol", ["standard", "vidore-legacy"])
def test_rescoring_ranks_the_best_pages_of_the_index_by_full(protocol):
    specs = flags("full", "mean", "mean:rescore=5/12/1000")
    found = rankings_by_index(ask(*builders.random_vectors(), *specs, "--protocol", protocol))
    assert found["mean:rescore=12"] == found["mean:rescore=1000"] == found["full"]
    stages = zip(found["mean"], found["full"], found["mean:rescore=5"], strict=True)
    for first, full, both in stages:
        exact = zip(full["pages"], full["scores"], strict=True)
        expected = [(page, score) for page, score in exact if page in first["pages"][:5]]
        assert list(zip(both["pages"], both["scores"], strict=True)) == expected
    assert [one["pages"] for one in found["mean:rescore=5"]] != [
        one["pages"][:5] for one in found["full"]
    ]


def test_a_cached_rescoring_is_not_used_for_other_vectors_with_the_same_signs():
    for page, expected in [((3, 4), 0.6), ((4, 3), 0.8)]:
        scores, _ = ranking({"a": [page]}, [(1, 0)], "full:bits=1,rescore=1")
        assert scores["a"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ("full:query_bits=1", "needs bits=1"),
        ("pool:factor=0.5", "factor"),
        ("pool:factor=nan", "factor"),
        ("muvera:k=9", "k up to 8"),
        ("muvera:r=100", "32,768"),
        ("muvera:p=17", "Use p=16 or less"),
        ("muvera:bits=8", "muvera takes"),
        ("rows:rescore=-1", "rescore"),
    ],
)
def test_a_spec_that_cannot_work_is_refused(spec, problem):
    assert problem in run(*builders.random_vectors(pages=2), "--index", spec, code=2).err
