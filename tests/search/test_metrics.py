from math import log2

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import builders, results
from support.command import ask
from vdrfreeze.formats.protocol import PROTOCOLS, STANDARD
from vdrfreeze.metrics.query import measure

PAGES = [f"d{number}" for number in range(130)]


@settings(max_examples=200)
@given(
    ranked=st.permutations(PAGES),
    length=st.integers(1, 100),
    grades=st.dictionaries(st.sampled_from(PAGES), st.integers(0, 3), min_size=1, max_size=40),
)
def test_each_query_agrees_with_pytrec_eval(ranked, length, grades):
    expected = results.trec_metrics(ranked[:length], grades)
    assert measure(ranked[:length], grades, STANDARD) == pytest.approx(expected, abs=1e-9)


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(
            st.dictionaries(st.sampled_from(PAGES[:14]), st.integers(-2, 2), min_size=1),
            st.dictionaries(st.sampled_from(PAGES[:14]), st.integers(0, 3), min_size=1),
        ),
        min_size=1,
        max_size=5,
    )
)
def test_short_runs_full_of_ties_agree_with_pytrec_eval(cases):
    scores = {f"q{n}": scores for n, (scores, _) in enumerate(cases)}
    qrels = {f"q{n}": grades for n, (_, grades) in enumerate(cases)}
    builders.with_vectors(dict.fromkeys(PAGES[:14], [[1]]), dict.fromkeys(qrels, [[1]]), qrels)
    lines = [f"{q} Q0 {page} 1 {s} tag\n" for q in scores for page, s in scores[q].items()]
    builders.write(".", {"run.trec": "".join(lines)})
    result = ask("score", "bench", "--run", "run.trec")
    assert results.metrics(result) == results.expected_metrics(scores, qrels)


def test_graded_pages_in_the_wrong_order():
    metrics = measure(["b", "a"], {"a": 2, "b": 1}, STANDARD)
    assert metrics["ndcg@5"] == pytest.approx((1 + 2 / log2(3)) / (2 + 1 / log2(3)))
    assert (metrics["map@1"], metrics["precision@5"]) == (1 / 2, 2 / 5)


def test_evie_has_exponential_gain_and_divides_map_by_at_most_k():
    metrics = measure(["b", "a"], {"a": 2, "b": 1}, PROTOCOLS["evie"])
    assert metrics["ndcg@5"] == pytest.approx((1 + 3 / log2(3)) / (3 + 1 / log2(3)))
    assert metrics["map@1"] == 1


def test_an_empty_ranking_scores_zero():
    assert set(measure([], {"a": 1}, STANDARD).values()) == {0}
