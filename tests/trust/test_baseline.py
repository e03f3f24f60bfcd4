"""A baseline holds the index that ships to an earlier result, in each task and in their mean."""

import itertools
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import builders
from support.command import ask, run
from support.gates import gate
from vdrfreeze.metrics import significance

pytestmark = pytest.mark.usefixtures("key")
POOL = 12


def ranked(name, by_task):
    """Sign a result of the family acme, whose one relevant page has these ranks in each task."""
    toml = '[acme]\nlayout = "beir"\n'
    for task, ranks in by_task.items():
        pages = {f"p{i}": np.eye(POOL)[[i]] for i in range(POOL)}
        queries = {
            f"q{i}": [[POOL - r + 0.5, *range(POOL - 1, 0, -1)]] for i, r in enumerate(ranks)
        }
        qrels = {query: {"p0": 1} for query in queries}
        builders.with_vectors(pages, queries, qrels, folder=f"acme/{task}")
        builders.vectors(f"vectors/acme/{task}", pages, queries)
        files = {"corpus": "corpus.csv", "queries": "queries.csv", "qrels": "qrels.tsv"}
        roles = ", ".join(f'{role} = ["{task}/{file}"]' for role, file in files.items())
        toml += f"[acme.tasks.{task}]\nfiles = {{ {roles} }}\n"
    builders.write("acme", {"benchmark.toml": toml})
    return ask("eval", "./acme", "--embeddings=vectors", "--index=full", "--key=key", "--out", name)


def baseline(settings, code, before=""):
    return gate(f'allow_unpinned = true\n{before}\n[baseline]\nresult = "old"\n{settings}', code)


def test_a_fall_of_the_mean_fails_though_no_task_shows_it_alone():
    tasks = [f"t{n}" for n in range(8)]
    ranked("old", dict.fromkeys(tasks, [1] * 20))
    ranked("result", dict.fromkeys(tasks, [2] * 5 + [1] * 15))
    shown = baseline("significance = 0.05", 1)
    assert "the mean of acme, full, standard: ndcg@10 fell" in shown
    assert shown.count("significant") == 1
    ranked("result", dict.fromkeys(tasks, [1] * 20) | {"t0": [2] * 3 + [1] * 17})
    baseline("significance = 0.05", 0)


def test_significance_fires_however_many_comparisons_there_are():
    ranked("old", dict.fromkeys("abcd", [1] * 40))
    ranked("result", dict.fromkeys("abcd", [POOL] * 40))
    rule = 'significance = 1e-6\nmetrics = ["ndcg@10", "recall@10", "mrr@10"]'
    assert baseline(rule, 1).count("significant") == 15


def test_a_fall_of_too_few_queries_to_test_does_not_pass():
    ranked("old", {"a": [1] * 4})
    ranked("result", {"a": [POOL] * 4})
    assert "set max_regression" in baseline("significance = 0.05", 1)
    baseline("significance = 0.05\nmax_regression = 1", 0)
    ranked("result", {"a": [1] * 4})
    baseline("significance = 0.05", 0)


@given(st.lists(st.integers(-9, 9).filter(bool), min_size=1, max_size=10))
def test_the_bound_is_never_below_the_exact_p_value(terms):
    sums = [abs(np.dot(signs, terms)) for signs in itertools.product((1, -1), repeat=len(terms))]
    exact = np.mean(np.array(sums) >= abs(sum(terms)))
    assert significance._chernoff_bound(terms, abs(sum(terms))) >= exact * (1 - 1e-9)


def test_the_index_that_ships_is_compared_with_the_baselines():
    small = "mean:d=2,bits=1"
    command = [*builders.random_vectors(pages=30, queries=20), "--key=key", "--index=full"]
    run(*command, "--out=old")
    run(*command, "--index", small, "--out=result")
    rule = "max_regression = 0.01\n"
    baseline(rule, 0, 'floors = [{ index = "full", at_least = 0 }]')
    for named in (
        f'floors = [{{ index = "{small}", at_least = 0 }}]',
        f'ceilings = [{{ index = "{small}", at_most = 9 }}]',
    ):
        assert f"{small} against the baseline's full" in baseline(rule, 1, named)
    baseline(rule + 'index = "mean:bits=1,d=2"', 1)

    run(*command, "--index", small, "--out=old")
    baseline(rule + f'index = "{small}"', 0)
    baseline(rule + f'index = "{small}"\nagainst = "full"', 1)
    assert "has no index hac" in baseline(rule + 'against = "hac"', 1)
    assert "sweep" in baseline(rule + 'index = "hac:k=1/2"', 2)


def test_a_baseline_is_never_the_result_itself_and_can_be_pinned():
    result_id = ranked("old", {"a": [1, 2]})["result_id"]
    shutil.copytree("old", "result")
    baseline(f'max_regression = 0\nid = "{result_id}"', 0)
    rules = 'allow_unpinned = true\nbaseline = { result = "result/../result", max_regression = 0 }'
    assert "is the result itself" in gate(rules, 1)
    ranked("old", {"a": [3, 3]})
    assert f"and not {result_id}" in baseline(f'max_regression = 0\nid = "{result_id}"', 1)


def test_a_scene_with_another_seed_is_refused(encoder):
    command = ["eval", builders.documents(), "--encoder", encoder, "--index=full", "--key=key"]
    run(*command, "--degrade=skew:pitch", "--out=old")
    run(*command, "--degrade=skew:pitch", "--out=result")
    baseline("max_regression = 1", 0)
    run(*command, "--degrade=skew:pitch", "--seed=1", "--out=result")
    assert "another scene or seed" in baseline("max_regression = 1", 1)
