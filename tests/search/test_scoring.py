"""MaxSim and ranking, on the smallest inputs at which other evaluators go wrong."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import builders
from support.command import ask, run
from support.one_query import ranking
from vdrfreeze.retrieval import fixed, ranking_rules, top


def test_padding_never_wins_the_maximum():
    scores, _ = ranking({"A": [(-0.6, 0.8), (0, 0)], "B": [(-0.28, 0.96), (-1, 0)]}, [(1, 0)])
    assert list(scores) == ["B", "A"]
    assert scores == pytest.approx({"B": -0.28, "A": -0.6}, abs=1e-3)


def test_close_scores_do_not_tie():
    def page(first):
        cosines = np.array([first] + [0.625] * 31)
        return np.column_stack([np.diag(cosines), np.sqrt(1 - cosines**2)])

    scores, _ = ranking({"a": page(0.65625), "b": page(0.625)}, np.eye(33)[:32])
    assert scores == pytest.approx({"a": 20.031, "b": 20.0}, abs=1e-3)


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_ties_go_to_the_greater_id_whatever_the_input_order(order):
    _, score = ranking(dict.fromkeys(order, [(1, 0)]), [(1, 0)])
    assert score["metrics"]["mrr@10"] == 0.5
    assert score["metrics"]["ndcg@10"] == pytest.approx(1 / math.log2(3))
    assert score["ties"]["1"] == 1


def test_ids_are_compared_as_strings():
    assert list(ranking({"d10": [(1, 0)], "d9": [(1, 0)]}, [(1, 0)])[0]) == ["d9", "d10"]


def test_centroids_are_normalised():
    scores, _ = ranking({"a": [(1, 0), (0, 1)]}, [(1, 1)], "hac:k=1")
    assert scores["a"] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("tokens", "k", "kept"), [(6, 6, 6), (6, 3, 3), (6, 2, 2), (1, 3, 1)])
def test_sizes_are_measured(tokens, k, kept):
    _, score = ranking({"a": np.eye(8)[:tokens]}, [np.ones(8)], f"hac:k={k}")
    assert (score["vectors"], score["bytes_per_page"]) == (kept, kept * 8 * 2)


@pytest.mark.parametrize("index", ["full", "hac:k=2"])
def test_a_page_with_no_vectors_ranks_below_a_negative_score(index):
    scores, score = ranking({"a": [(-1, 0)], "z": []}, [(1, 0)], index)
    assert list(scores.items()) == [("a", -1), ("z", None)]
    assert score["vectors"] == 1


def test_truncation_normalises_pages_and_queries_again():
    scores, score = ranking({"a": [(3, 4, 12)]}, [(4, 3, -9)], "full:d=2")
    assert scores["a"] == pytest.approx(24 / 25, abs=1e-3)
    assert score["bytes_per_page"] == 4


def test_truncating_to_the_full_width_changes_nothing():
    result = ask(*builders.random_vectors(), "--index", "full", "--index", "full:d=16")
    full, truncated = result["tasks"][0]["results"]
    assert full["digests"] == truncated["digests"]


def test_context_tokens_are_dropped_by_hac_and_kept_by_full():
    pages, positions = {"a": np.eye(8)[:2]}, {"a": [None, [0.5, 0.5]]}
    assert ranking(pages, np.eye(8)[:1], "full", positions)[0] == {"a": 1}
    assert ranking(pages, np.eye(8)[:1], "hac:k=4", positions)[0] == {"a": 0}


def test_hac_without_positions_says_so():
    assert "w=0" in ranking({"a": np.eye(8)}, np.eye(8)[:1], "hac:k=2")[1]["notes"][0]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [("hac:d=4", "8 or more"), ("full:k=3", "takes"), ("pq", "methods"), ("full:d=99", "have 16")],
)
def test_a_bad_index_is_refused(spec, cause):
    assert cause in run(*builders.random_vectors(), "--index", spec, code=2).err


@pytest.mark.parametrize(
    ("page", "cause"), [([(math.nan, 1)], "NaN"), ([(1, 2, 3)], "should have 2 numbers")]
)
def test_bad_vectors_are_named(page, cause):
    command = builders.with_vectors({"a": [(1, 0)], "b": page}, {"q": [(1, 0)]}, {"q": {"a": 1}})
    error = run(*command, code=2).err
    assert "pages.parquet: id b" in error
    assert cause in error


def test_a_page_without_imported_vectors_is_never_left_out():
    command = builders.with_vectors({"a": [(1,)], "b": [(1,)]}, {"q": [(1,)]}, {"q": {"a": 1}})
    builders.vectors("bench-vectors", {"a": [(1,)]}, {"q": [(1,)]})
    assert "no vectors for 1 page" in run(*command, code=2).err


@given(st.lists(st.integers(-1000, 1000), min_size=1, max_size=40).filter(any))
def test_fixed_point_is_the_unit_vector_rounded(numbers):
    norm = math.sqrt(sum(number * number for number in numbers))
    expected = [round(number / norm * 32767) for number in numbers]
    assert fixed.round_unit(np.array([numbers])).tolist() == [expected]


@given(st.data(), st.integers(1, 30), st.integers(1, 8), st.integers(1, 9))
def test_streamed_top_pages_are_the_sorted_ones(data, pages, k, block):
    row = st.lists(st.integers(-3, 3), min_size=pages, max_size=pages)
    scores = np.array(data.draw(st.lists(row, min_size=1, max_size=3)))
    ids = [f"d{number}" for number in range(pages)]
    arrival = np.array(data.draw(st.permutations(range(pages))))
    keeper = top.TopK(len(scores), k, ranking_rules.by_greater_id(ids))
    for start in range(0, pages, block):
        keeper.add(part := arrival[start : start + block], scores[:, part])
    for of_query, (found, _) in zip(scores, keeper.best(), strict=True):
        expected = sorted(zip(of_query, ids, strict=True), reverse=True)[:k]
        assert [ids[place] for place in found] == [page for _, page in expected]
