import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from support import builders, toy
from support.command import ask, run
from vdrfreeze.metrics import significance
from vdrfreeze.metrics.uncertainty import Sample
from vdrfreeze.metrics.units import Units

PAGES = [f"p{n}" for n in range(30)]


def scored(name, ranks, kinds=None):
    """Score a run in which the one relevant page of query n has the rank ranks[n]."""
    kinds = kinds or ["any"] * len(ranks)
    queries = "".join(f"q{n},about {n},{kind}\n" for n, kind in enumerate(kinds))
    files = {
        "corpus.csv": "corpus-id\n" + "\n".join(PAGES),
        "queries.csv": f"query-id,query,doc_type\n{queries}",
        "qrels.csv": "query-id,corpus-id,score\n"
        + "".join(f"q{n},p0,1\n" for n in range(len(ranks))),
    }
    lines = [
        f"q{n} Q0 {page} {place} {-place} x\n"
        for n, rank in enumerate(ranks)
        for place, page in enumerate([*PAGES[1:rank], "p0", *PAGES[rank:]], 1)
    ]
    builders.write(".", {f"{name}.trec": "".join(lines)})
    return ask("score", builders.write("bench", files), "--run", f"{name}.trec", "--out", name)[
        "path"
    ]


def ndcg(ranks):
    return np.array([1 / np.log2(rank + 1) if rank <= 10 else 0 for rank in ranks])


def scipy_p(changes, resamples):
    options = {"permutation_type": "samples", "n_resamples": resamples, "rng": 1}
    return stats.permutation_test([changes], np.mean, **options).pvalue


def test_the_interval_and_the_test_agree_with_scipy():
    random = np.random.default_rng(0)
    a, b = random.integers(1, 12, 120).tolist(), random.integers(1, 15, 120).tolist()
    (row,) = ask("compare", scored("a", a), scored("b", b))["differences"]
    changes = ndcg(b) - ndcg(a)
    theirs = stats.bootstrap([changes], np.mean, method="percentile", n_resamples=50_000, rng=1)
    assert row["difference"] == pytest.approx(changes.mean(), abs=1e-12)
    assert row["interval"] == pytest.approx(tuple(theirs.confidence_interval), abs=0.012)
    assert row["p"] == pytest.approx(scipy_p(changes, 50_000), abs=0.01)


@given(st.lists(st.integers(-4, 4), min_size=2, max_size=10))
def test_a_small_test_is_exact(steps):
    changes = np.array(steps) / 8
    values = np.column_stack([np.full(len(steps), 0.5), 0.5 + changes])
    _, p_value = Sample([values], Units.independent([len(steps)]), 0).p_values(0)
    assert p_value == pytest.approx(scipy_p(changes, np.inf), abs=1e-12)


def test_holm_steps_down_and_never_falls():
    assert significance.holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_noise_is_not_called_a_win():
    a, b = scored("a", [2] * 50), scored("b", [1] + [2] * 49)
    (row,) = ask("compare", a, b)["differences"]
    assert row["interval"][0] <= 0 < row["difference"] <= row["interval"][1]
    assert row["p"] == 1
    assert "larger than chance" in run("compare", a, b).out


def test_the_seed_decides_the_figures():
    a, b = scored("a", [1, 2, 3, 4, 5] * 8), scored("b", [7, 1, 2, 9, 3, 6, 1, 4] * 5)
    first, again, other = (ask("compare", a, b, "--seed", s)["differences"] for s in (1, 1, 2))
    assert first == again != other


def test_damage_is_counted_by_the_best_relevant_rank_and_by_domain():
    kinds = ["law"] * 3 + ["tax"] * 3
    a, b = [1, 2, 3, 1, 4, 20], [3, 4, 11, 30, 30, 1]
    compared = ask("compare", scored("a", a, kinds), scored("b", b, kinds))
    damage, losses = compared["damage"], ndcg(a) - ndcg(b)
    assert (damage["queries"], damage["in_top_3"], damage["stayed_in_top_3"]) == (6, 4, 1)
    assert {(m["query"], m["rank_b"]) for m in damage["fell"]} == {("q2", 11), ("q3", 30)}
    assert damage["loss_by_domain"] == pytest.approx(
        {"law": losses[:3].mean(), "tax": losses[3:].mean()}
    )
    assert {move["query"] for move in compared["moved"][:2]} == {"q3", "q5"}
    rows = compared["differences"]
    assert [row["facet"] for row in rows] == [None, "doc_type=law", "doc_type=tax"]
    assert rows[1]["p_corrected"] == pytest.approx(3 * rows[1]["p"]) == 0.75


def test_the_terminal_leads_with_the_numbers_and_shows_a_gain_as_positive(new_home):
    kinds = ["law", "tax"]
    a, b = scored("a", [1, 3], kinds), scored("b", [30, 1], kinds)
    shown = run("compare", a, b).out
    assert shown.split()[0] == "nDCG@10"
    assert re.search(r"B - A +-1.0000  law\n +\+0.5000  tax", shown)
    assert re.search(r"q0: about 0 +-1.0000 +1 +30", shown)
    assert len(re.findall("encoder", shown)) == 1
    new_home()
    assert re.search(r"q0 +-1.0000", run("compare", a, b).out)


def test_two_indexes_of_one_result():
    result = ask(*builders.random_vectors(), "--index=full", "--index=mean", "--index=hac:k=4")
    compared = ask("compare", result["path"], "--index", "hac:k=4")
    full, _, hac = (score["metrics"]["ndcg@10"] for score in result["tasks"][0]["results"])
    assert compared["differences"][0]["difference"] == pytest.approx(hac - full)
    assert [change["kind"] for change in compared["inputs"]] == ["index"]
    assert "hac:k=4" in run("compare", result["path"], "--index", "grid", code=2).err


def test_it_names_a_changed_prefix_and_dpi(encoder, tmp_path):
    other = toy.write_package(tmp_path / "other", prefix="Query: ")
    a = ask("eval", builders.documents(), "--encoder", encoder)["path"]
    b = ask("eval", "bench", "--encoder", other, "--dpi", 72)["path"]
    changes = {(c["kind"], c["name"]): c["b"] for c in ask("compare", a, b)["inputs"]}
    assert changes == {("render", "dpi"): 72, ("encoder", "queries.prefix"): "Query: "}


@pytest.mark.parametrize(
    ("questions", "options", "named"),
    [
        (builders.QUESTIONS.replace("2-3", "2"), [], "questions.csv"),
        (builders.QUESTIONS, ["--protocol", "evie"], "protocol"),
    ],
)
def test_it_refuses_other_data_or_protocols_unless_told(encoder, questions, options, named):
    a = ask("eval", builders.documents(), "--encoder", encoder)["path"]
    b = ask("eval", builders.documents(questions=questions), "--encoder", encoder, *options)["path"]
    assert named in run("compare", a, b, code=2).err
    assert ask("compare", a, b, "--allow-different")["differences"][0]["queries"] == 3
