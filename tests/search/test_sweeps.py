"""Index methods and settings, and what a sweep reports."""

from pathlib import Path

import numpy as np
import pytest

from support import builders
from support.command import ask, run
from support.one_query import ranking


def test_a_sweep_is_its_combinations_each_as_if_run_alone(new_home):
    command = builders.random_vectors()
    swept = ask(*command, "--index", "hac:d=8/16,k=4/50,bits=16/8")["tasks"][0]["results"]
    names = [f"hac:d={d},k={k}{bits}" for d in (8, 16) for k in (4, 50) for bits in ("", ",bits=8")]
    assert [score["index"] for score in swept] == names
    for score in swept[1::2]:
        new_home(score["index"])
        (alone,) = ask(*command, "--index", score["index"])["tasks"][0]["results"]
        assert alone["digests"] == score["digests"]


def test_each_index_reports_its_size_its_quality_and_its_costs():
    command = [*builders.random_vectors(), "--index", "full", "--index", "hac:d=8,k=4"]
    result = ask(*command)
    full, small = result["tasks"][0]["results"]
    costs = result["run"]["costs"]["bench"]["hac:d=8,k=4"]
    assert small["ratio_to_full"] == (4 * 8) / (40 * 16)
    assert small["gib_per_million_pages"] == 4 * 8 * 2 * 1e6 / 2**30
    assert small["ndcg_kept"] == small["metrics"]["ndcg@10"] / full["metrics"]["ndcg@10"]
    assert all(costs[name] for name in ("build_seconds", "latency_seconds", "queries_per_second"))
    assert costs["memory_bytes"] and not costs["gpu_memory_bytes"]
    assert "cached: not timed" in run(*command).out


def test_mean_is_one_unit_vector_and_queries_are_not_pooled():
    scores, score = ranking({"a": [(1, 0), (0, 1)]}, [(1, 0), (0, 1)], "mean")
    assert (scores["a"], score["vectors"]) == (pytest.approx(2**0.5, abs=1e-3), 1)


def test_grid_pools_by_place_and_an_empty_cell_gives_no_vector():
    places = {"a": [[0, 0], [0.4, 0.1], [1, 1], None]}
    scores, score = ranking({"a": np.eye(4)}, [(1, 1, 0, 0)], "grid:k=4", places)
    assert (scores["a"], score["vectors"]) == (pytest.approx(1, abs=1e-3), 2)
    command = builders.with_vectors({"a": np.eye(4)}, {"q": np.eye(4)}, {"q": {"a": 1}})
    assert "positions" in run(*command, "--index", "grid", code=2).err


@pytest.mark.parametrize(
    ("index", "kept", "score"),
    [("hac:k=1,context=keep", 2, 1), ("mean:context=keep", 2, 1), ("full:context=drop", 2, 0)],
)
def test_context_tokens_can_be_kept_or_dropped(index, kept, score):
    places = {"a": [None, [0, 0], [1, 1]]}
    scores, measured = ranking({"a": np.eye(8)[:3]}, np.eye(8)[:1], index, places)
    assert (measured["vectors"], scores["a"]) == (kept, score)


@pytest.mark.parametrize(("bits", "size", "product"), [(8, 16, 76 - 102), (1, 2, 1 - 1)])
def test_fewer_bits_are_exact_against_16_bit_queries(bits, size, product):
    page, query = [3, -4, *[0] * 14], [[1, *[0] * 15], [0, 1, *[0] * 14], [0, 0, 1, *[0] * 13]]
    scores, score = ranking({"a": [page]}, query, f"full:bits={bits}")
    assert round(scores["a"] * 32767) == product + (bits == 1)  # a zero has the sign +
    assert score["bytes_per_page"] == size


def test_signs_really_take_one_bit_on_disk():
    command = builders.random_vectors(tokens=100, width=256)
    run(*command, "--index", "full")
    before = set(Path("home/store/blobs").glob("*/*"))
    (score,) = ask(*command, "--index", "full:bits=1")["tasks"][0]["results"]
    largest = max(p.stat().st_size for p in set(Path("home/store/blobs").glob("*/*")) - before)
    assert score["bytes"] < largest < 1.1 * score["bytes"]
