"""Corrected scores and their intervals, and systems whose top pages are less judged."""

from pathlib import Path

import ir_measures
import numpy as np
import pytest
from scipy import stats

from support import builders, texts, trec
from support.command import ask, run
from vdrfreeze.metrics import correction
from vdrfreeze.metrics.uncertainty import Sample
from vdrfreeze.metrics.units import Units


def draws(by_people, by_model, checked, trials):
    random = np.random.default_rng(0)
    units = Units.independent([len(by_people)])
    for _ in range(trials):
        is_checked = random.permutation(len(by_people)) < checked
        values = correction.correct(by_people, by_model, is_checked).values
        yield is_checked, np.array(correction.intervals([values], units, [1], checked))


@pytest.mark.parametrize("judge", trec.JUDGES)
def test_on_trec_the_intervals_hold_peoples_score_and_are_narrower_than_theirs(judge):
    runs = list(map(trec.ranked, trec.run_names()))
    people, model = trec.ndcg(trec.qrels(), runs), trec.ndcg(trec.qrels(judge), runs)
    held, ours, alone = [], [], []
    for is_checked, ends in draws(people, model, 20, 200):
        held.append((ends[:, 0] <= people.mean(0)) & (people.mean(0) <= ends[:, 1]))
        ours.append((ends[:, 1] - ends[:, 0]) / 2)
        alone.append(stats.t.ppf(0.975, 19) * stats.sem(people[is_checked]))
    print(f"{judge}: {np.mean(held):.1%} hold, ±{np.mean(ours):.3f} beside ±{np.mean(alone):.3f}")
    assert np.mean(held) >= 0.93 and np.mean(ours) < np.mean(alone)


@pytest.mark.parametrize("checked", [5, 20])
def test_a_judge_that_favours_one_of_two_equal_systems_seldom_makes_it_win(checked):
    random = np.random.default_rng(0)
    wins, held = [], []
    units = Units.independent([200])
    for _ in range(150):
        people = random.beta(2, 2, (200, 2))
        model = (people + random.normal([0.25, 0.1], 0.15, people.shape)).clip(0, 1)
        values = correction.correct(people, model, np.arange(200) < checked).values
        wins.append(Sample([values], units, 0).p_against_best() < np.array(0.05))
        held += [
            low <= 0.5 <= high for low, high in correction.intervals([values], units, [1], checked)
        ]
    assert np.mean(np.any(wins, axis=1)) <= 0.08 and np.mean(held) >= 0.92


def test_show_ranks_by_the_corrected_score():
    names = ["p_bm25", "pash_f1"]
    checked = list(trec.qrels())[::2][:20]
    for name, path in zip(names, trec.write("gpt-4o", checked, names), strict=True):
        run("score", "trec", "--run", path, "--name", name)
    document = ask("show")
    runs = [trec.ranked(row["name"]) for row in document["rows"]]
    is_checked = np.isin(list(trec.qrels()), checked)
    expected = correction.correct(
        trec.ndcg(trec.qrels(), runs), trec.ndcg(trec.qrels("gpt-4o"), runs), is_checked
    )
    assert [row["corrected"] for row in document["rows"]] == pytest.approx(expected.means)
    for row, people in zip(document["rows"], (0.7494, 0.4458), strict=True):
        assert row["corrected_interval"][0] < people < row["corrected_interval"][1]
    assert "corrected nDCG@10" in document["tables"][0]["conclusion"]
    shown = run("show").out
    assert all(words in shown for words in ("20 of 53 queries", "kappa", "worth checking"))


def test_a_late_system_is_not_ranked_as_if_it_had_lost():
    queries = [f"q{n}" for n in range(12)]
    texts.beir({f"p{n}": "x" for n in range(20)}, dict.fromkeys(queries, "x"))
    Path("bench/qrels/test.tsv").unlink()
    grades = {q: {f"p{n}": int(n == 0) for n in range(10)} for q in queries}
    rows = [f"{q},{page},{grade},ann\n" for q in queries for page, grade in grades[q].items()]
    builders.write("bench", {"judgments.csv": "query,page,grade,by\n" + "".join(rows)})
    runs = {
        name: {q: {f"p{n}": 99.0 - n for n in own} for q in queries}
        for name, own in (("early", range(10)), ("late", range(7, 15)))
    }
    for name, scores in runs.items():
        Path("run").write_text(
            "".join(f"{q} Q0 {p} 1 {s} x\n" for q in scores for p, s in scores[q].items())
        )
        run("score", "bench", "--run=run", "--name", name, "--out", f"r/{name}")
    document = ask("show", "r")
    for row in document["rows"]:
        (theirs,) = ir_measures.calc_aggregate(
            [ir_measures.Judged @ 10], grades, runs[row["name"]]
        ).values()
        assert (row["judged"], row["less_judged"]) == (pytest.approx(theirs), row["name"] == "late")
    (table,) = document["tables"]
    assert table["choice"] is None and not table["decided"]
    assert "vdrfreeze judge r/late" in table["conclusion"]
    run("report", "r", "--out=report.html")
