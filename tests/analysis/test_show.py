"""`show` and `vdrfreeze.load`: the table of systems, its statistics, and the choice."""

import csv
import io
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import vdrfreeze
from support import builders, toy
from support.command import ask, run
from support.results import Forger
from vdrfreeze.metrics.uncertainty import Sample
from vdrfreeze.metrics.units import Units
from vdrfreeze.report import latex
from vdrfreeze.report.document import Table

PAGES = [f"p{n}" for n in range(12)]
HOSTILE = "=1+1 <b>|*\\input{x}%_&\x1b[31m"


def write_benchmark(folder, queries):
    files = {
        "corpus.csv": "corpus-id\n" + "\n".join(PAGES),
        "queries.csv": "query-id,query\n" + "".join(f"q{n},about {n}\n" for n in range(queries)),
        "qrels.csv": "query-id,corpus-id,score\n" + "".join(f"q{n},p0,1\n" for n in range(queries)),
    }
    builders.write(folder, files)


def trec(ranks):
    """A run in which the one relevant page of query n has the rank ranks[n]."""
    return "".join(
        f"q{n} Q0 {page} {place} {-place} x\n"
        for n, rank in enumerate(ranks)
        for place, page in enumerate([*PAGES[1:rank], "p0"], 1)
    )


def scored(name, ranks, *flags, bench="bench"):
    builders.write(".", {"run.trec": trec(ranks)})
    write_benchmark(bench, len(ranks))
    return ask("score", bench, "--run", "run.trec", "--name", name, *flags)["path"]


def indexed(name, queries, misses, width):
    """Vectors of `width` numbers a page, which rank the relevant page second for `misses`."""
    axes = np.eye(width)
    asked = {f"q{n}": [axes[int(n < misses)]] for n in range(queries)}
    qrels = {query: {"right": 1} for query in asked}
    arguments = builders.with_vectors({"right": [axes[0]], "wrong": [axes[1]]}, asked, qrels)
    run(*arguments, "--index=full", "--name", name)


def ndcg(ranks):
    return np.array([1 / np.log2(rank + 1) if rank <= 10 else 0 for rank in ranks])


def test_scores_intervals_and_tests_agree_with_scipy():
    random = np.random.default_rng(0)
    ranks = {name: random.integers(1, worst, 80) for name, worst in (("c", 12), ("a", 6), ("b", 7))}
    for name, own in ranks.items():
        scored(name, own.tolist())
    rows = ask("show")["rows"]
    assert [(row["name"], row["tied_with_best"]) for row in rows] == [
        ("a", True),
        ("b", True),
        ("c", False),
    ]

    def interval(values):
        found = stats.bootstrap([values], np.mean, method="percentile", n_resamples=20_000, rng=1)
        return pytest.approx(tuple(found.confidence_interval), abs=0.015)

    for row in rows[1:]:
        values = ndcg(ranks[row["name"]])
        assert row["value"] == pytest.approx(values.mean(), abs=1e-12)
        assert row["interval"] == interval(values)
        assert row["difference_interval"] == interval(values - ndcg(ranks["a"]))
        assert (row["bytes_per_page"], row["path"]) == (None, f"manifests/{row['name']}")

    rows = {row["name"]: row for row in ask("show", "--baseline", "b", "--metric", "MRR@5")["rows"]}
    mrr = {name: (own <= 5) / own for name, own in ranks.items()}
    options = {"permutation_type": "samples", "n_resamples": 20_000, "rng": 1}
    p = {n: stats.permutation_test([mrr[n] - mrr["b"]], np.mean, **options).pvalue for n in "ac"}
    surer, other = sorted(p, key=p.get)
    assert rows["c"]["difference"] == pytest.approx((mrr["c"] - mrr["b"]).mean())
    assert rows[surer]["p_corrected"] == pytest.approx(2 * p[surer], abs=0.015)
    assert rows[other]["p_corrected"] == pytest.approx(max(2 * p[surer], p[other]), abs=0.015)
    assert "no result is called d" in run("show", "--baseline", "d", code=2).err


def test_a_smaller_index_is_chosen_only_when_it_is_shown_to_be_within_the_margin():
    for name, misses, width in (("large", 0, 64), ("medium", 1, 8), ("small", 90, 2)):
        indexed(name, 300, misses, width)

    def chosen(*flags):
        (table,) = ask("show", *flags)["tables"]
        return table["choice"] and table["choice"]["name"], table["too_few_queries"]

    assert chosen() == ("medium", False)
    assert "margin of 0.02" in run("show").out.split("\n\n")[-1]
    assert chosen("--margin", "0.2") == ("small", False)
    # No test tells medium from large, and that does not show it to be good enough.
    assert chosen("--margin", "0.001") == ("large", True)
    assert chosen("--budget", "16B")[0] == "medium"
    assert chosen("--budget", "15")[0] == "small"
    assert chosen("--budget", "3B/page")[0] is None
    for flag in ("--budget=lots", "--margin=nan", "--metric=ndcg"):
        run("show", flag, code=2)


def test_it_says_when_there_are_too_few_queries():
    indexed("large", 40, 0, 64)
    indexed("small", 40, 1, 2)
    conclusion = run("show").out.split("\n\n")[-1]
    assert conclusion.startswith("There is no clear winner between large and small.")
    assert "We would ship small" in conclusion and "32 times the space" in conclusion
    assert "more questions would settle it" in conclusion
    assert "We would ship large" in run("show", "--margin=0.005").out


def test_the_bound_on_a_loss_is_the_rule_of_three_where_no_query_differs():
    (bound,) = Sample([np.ones((100, 2))], Units.independent([100]), 0).largest_losses([1])
    assert bound == pytest.approx(1 - 0.05 ** (1 / 100), rel=0.04)


@pytest.mark.parametrize(("queries", "rate"), [(50, 0.02), (200, 0.02), (200, 0.1)])
def test_the_bound_on_a_rare_and_total_loss_holds_as_often_as_it_says(queries, rate):
    """The loss is binomial, so the chance of a false bound can be added up, not sampled."""
    counts = np.arange(int(queries * rate) + 1)
    values = 1.0 * (np.arange(queries)[:, None] >= counts)
    sample = Sample([values], Units.independent([queries]), 0)
    bounds = [sample.largest_losses([n])[0] for n in counts]
    assert stats.binom.pmf(counts[np.array(bounds) < rate], queries, rate).sum() <= 0.05


def test_different_data_and_protocols_are_never_ranked_together():
    scored("a", [1, 2, 3], "--protocol=standard", "--protocol=mteb")
    scored("b", [2, 2, 3], bench="renamed")
    scored("c", [1, 1, 1, 1])
    shown = ask("show")
    assert len({(table["benchmark"], table["protocol"]) for table in shown["tables"]}) == 3
    tables = {}
    for row in shown["rows"]:
        tables.setdefault(row["table"], []).append((row["name"], row["protocol"]))
    assert list(tables.values()) == [
        [("c", "standard")],
        [("a", "mteb")],
        [("a", "standard"), ("b", "standard")],
    ]


def test_several_tasks_are_weighed_as_their_signed_average():
    ranks = {"x/de": [1, 2], "x/en": [3, 3, 1], "y/en": [9, 1, 2, 2]}
    for task, own in ranks.items():
        write_benchmark(f"acme/{task}", len(own))
        builders.write("runs", {f"acme/{task}.trec": trec(own)})
    roles = 'files = {{ corpus = ["{0}/c*"], queries = ["{0}/qu*"], qrels = ["{0}/qr*"] }}'
    tasks = [f"[acme.tasks.{t.replace('/', '.tasks.')}]\n{roles.format(t)}\n" for t in ranks]
    builders.write("acme", {"benchmark.toml": "".join(['[acme]\nlayout = "beir"\n', *tasks])})
    signed = ask("score", "acme", "--run", "runs", "--name", "all")["summary"]["acme"]
    builders.write(".", {"run.trec": trec([2, 2])})
    builders.write("acme", {"benchmark.toml": f'[acme]\nlayout = "beir"\n{tasks[0]}'})
    run("score", "acme", "--run", "run.trec", "--name", "one")
    whole, *part = ask("show")["rows"]
    assert whole["value"] == pytest.approx(signed["results"][0]["metrics"]["ndcg@10"], abs=1e-12)
    assert whole["tasks"] == pytest.approx({f"acme/{t}": ndcg(r).mean() for t, r in ranks.items()})
    assert whole["value"] != pytest.approx(np.mean(list(whole["tasks"].values())))
    assert [(row["name"], row["queries"]) for row in part] == [("all", 2), ("one", 2)]
    assert ["system", *ranks] in [line.split() for line in run("show").out.splitlines()]


@pytest.mark.slow
def test_results_without_a_name_are_labelled_by_how_they_differ(encoder):
    bench = builders.documents()
    for step, shade in ((500, 0.1), (1000, 0.2)):
        model = toy.Mine(shade=shade)
        model.name, model.settings = "mine", {"step": step, "rate": 0.1}
        vdrfreeze.evaluate(bench, model, indexes="full", progress=False)
    for dpi in (36, 72):
        run("eval", bench, "--encoder", encoder, "--index=full", "--dpi", dpi)
    for folder, page in (("old", 1), ("new", 2)):
        builders.write(".", {"run.trec": f"0 Q0 a.pdf#page={page} 1 1 x\n"})
        run("score", bench, "--run", "run.trec", "--out", f"manifests/{folder}")
    assert {row["name"] for row in ask("show")["rows"]} == {
        *("mine step=500", "mine step=1000", "toy dpi=36", "toy dpi=72"),
        *("run.trec (old)", "run.trec (new)"),
    }


def test_a_strangers_result_is_marked_and_fails_only_against_keys_that_are_given(key):
    scored("ours", [2, 2])
    scored("theirs", [1, 1], "--key", key)
    shown = run("show").out
    assert "theirs (untrusted)" in shown and "ours (untrusted)" not in shown
    assert "ours (untrusted)" in run("show", "--key", "key.pub", code=1).out
    assert "untrusted" not in run("show", "manifests/theirs", "--key", "key.pub").out


@pytest.mark.parametrize("damage", ["score", "no scores", "file", "envelope"])
def test_a_false_or_damaged_result_is_left_out(key, damage):
    scored("honest", [2, 2], "--key", key)
    folder = Path(scored("false", [3, 3], "--key", key))
    forger = Forger(folder, key)
    metrics = forger.claims["tasks"][0]["results"][0]["metrics"]
    if damage == "score":
        metrics["ndcg@10"] = 0.99
    elif damage == "no scores":
        metrics.clear()
    forger.sign()
    if damage in ("file", "envelope"):
        next(folder.glob("rankings-*" if damage == "file" else "manifest*")).write_text("{}")
    outcome = run("show", "--key", "key.pub", "--json", code=1)
    assert [row["name"] for row in outcome.json["rows"]] == ["honest"]
    assert "manifests/false" in outcome.err
    assert "rows" not in ask("show", folder, code=1)


def test_a_copy_is_shown_once_and_an_empty_folder_is_an_error():
    assert "no result in manifests" in run("show", code=3).err
    shutil.copytree(scored("a", [1, 2]), "manifests/deeper/copy")
    assert len(ask("show", "manifests", "manifests/a/manifest.dsse.json")["rows"]) == 1


def test_a_borrowed_catalog_name_is_marked():
    scored("a", [1, 2], bench="./vidore-v3")
    run("report", "manifests", "--out", "card.md")
    for text in (run("show").out, *Path("card.md").read_text().splitlines()):
        assert text.count("vidore-v3") == text.count("vidore-v3 (not the catalog's)")
    assert ask("show")["rows"][0]["benchmark"] == "vidore-v3 (not the catalog's)"


def test_a_name_stays_text_in_every_format():
    scored(HOSTILE, [1, 2])
    scored("plain", [3, 2])
    shown = {
        form: run("show", "--format", form).out for form in ("table", "csv", "markdown", "latex")
    }
    assert not any("\x1b" in text for text in shown.values())
    assert ask("show")["rows"][0]["name"] == HOSTILE
    first, second = csv.DictReader(io.StringIO(shown["csv"]))
    assert first["name"].startswith("'=1+1 <b>")
    assert float(second["difference"]) == pytest.approx((0.5 - 1) / 2)
    assert r"| =1+1 \<b\>\|\*\\input{x}%\_\&" in shown["markdown"]
    assert r"\textbar{}{*}\textbackslash{}input\{x\}\%\_\&" in shown["latex"]
    assert r"\input" not in shown["latex"]


def test_load_gives_the_rows_of_show_and_of_each_query():
    scored("a", [1, 2, 11])
    scored("b", [3, 1, 2])
    loaded = vdrfreeze.load("manifests")
    assert loaded.rows.to_pylist() == [
        row | {"tasks": list(row["tasks"].items())} for row in ask("show")["rows"]
    ]
    queries = vdrfreeze.load("manifests/a").queries.to_pydict()
    assert (queries["name"], queries["best_relevant_rank"]) == (["a"] * 3, [1, 2, 11])
    assert queries["ndcg@10"] == pytest.approx(ndcg([1, 2, 11]))
    next(Path("manifests/b").glob("rankings-*")).write_text("")
    with pytest.raises(vdrfreeze.CheckFailed):
        vdrfreeze.load("manifests")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_a_latex_table_of_many_tasks_fits_the_page():
    headers = ["system", "index", *(f">computer_science/{n}" for n in range(48))]
    rows = [
        ["st:a-maker/a-model-with-a-long-name-v2", "hac:d=64,k=32,bits=1", *["0.1234"] * 48]
    ] * 3
    body = latex.tables([("A caption.", Table(headers, rows))])
    assert body.count("0.1234") == 3 * 48
    Path("t.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], capture_output=True, check=True)
    assert b"Overfull" not in done.stdout
