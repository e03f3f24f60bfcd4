"""Published scores beside ours, and ours in the forms that leaderboards take."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import pytrec_eval
import yaml
from hypothesis import given
from hypothesis import strategies as st

from support import builders, results, toy
from support.command import ask, run
from vdrfreeze.catalog import mteb, search
from vdrfreeze.report.published import query_count

QUERIES = 7
MODEL = "vidore/colpali-v1.3"


def serve(hub, task):
    """Put a task of ViDoRe v3 on the Hub. Query n's relevant page is page n."""
    (spec,) = search.choose(task).tasks
    ids = range(QUERIES)
    tables = {
        "corpus": [{"id": f"p{n}", "image": toy.cell(n), "text": f"word{n}"} for n in ids],
        "queries": [{"id": f"q{n}", "text": f"word{n}"} for n in ids],
        "qrels": [{"query-id": f"q{n}", "corpus-id": f"p{n}", "score": 1 + n % 2} for n in ids],
    }
    files = {f"english-{role}/test-0.parquet": builders.parquet(t) for role, t in tables.items()}
    hub.repositories[spec.source.hub] = files
    return spec.source.revision


def publish(model, task, revision, value, queries=QUERIES, subsets=("english",), **meta):
    shares = {f"hit_rate_at_{k}": round(n / queries, 5) for n, k in enumerate((1, 3, 5), 1)}
    scores = shares | {"ndcg_at_10": value, "nauc_ndcg_at_10_max": float("nan")}
    file = {
        "task_name": task,
        "dataset_revision": revision,
        "scores": {
            "train": [{"ndcg_at_10": 0.01}],
            "test": [scores | {"hf_subset": subset} for subset in subsets],
        },
    }
    folder = Path("mteb/results", model.replace("/", "__"), "r1")
    described = {"name": model, "revision": "r1"} | meta
    contents = {f"{task}.json": json.dumps(file), "model_meta.json": json.dumps(described)}
    return builders.write(folder, contents) / f"{task}.json"


def tables(shown):
    """Return the names in each table that has a published row, with the table's title."""
    titles = {row["table"]: row["benchmark"] for row in shown["rows"] if row.get("published")}
    return [
        (title, [row["name"] for row in shown["rows"] if row["table"] == number])
        for number, title in titles.items()
    ]


def test_docvqas_two_query_sets_are_kept_apart():
    folder = builders.real_data("mteb-results")
    shown = ask("show", "--published", folder)
    docvqa = [row for row in shown["rows"] if row["benchmark"] == "VidoreDocVQARetrieval"]
    assert [(r["name"], r["value"], r["queries"], r["dataset_revision"][:8]) for r in docvqa] == [
        ("vidore/colqwen2.5-v0.2", 0.63627, 451, "162ba2fc"),
        (MODEL, 0.58374, 451, "162ba2fc"),
        ("google/siglip-base-patch16-224", 0.16035, 500, "b1d89eda"),
    ]
    assert docvqa[0]["table"] == docvqa[1]["table"] != docvqa[2]["table"]
    assert not any(row["trusted"] for row in shown["rows"])


@given(st.integers(20, 5000), st.data())
def test_the_true_count_fits_its_rounded_shares(queries, data):
    hits = data.draw(st.lists(st.integers(1, queries - 1), min_size=6, max_size=6, unique=True))
    metrics = {f"hit@{k}": round(n / queries, 5) for k, n in enumerate(hits)}
    assert query_count.fits(metrics, queries)
    assert query_count.least(metrics) <= queries


def test_published_rows_join_ours_only_on_the_same_data_and_protocol(hub):
    hr, energy = serve(hub, "vidore-v3.1/hr/en"), serve(hub, "vidore-v3.1/energy/en")
    both = ["vidore-v3.1/hr/en", "vidore-v3.1/energy/en"]
    result = ask("eval", *both, "--encoder=bm25", "--protocol=mteb")["path"]
    task = "Vidore3HrRetrieval.v2"
    publish("mteb/baseline-bm25s", task, hr, 0.5, subsets=("english", "french"))
    publish("mteb/baseline-bm25s", "Vidore3EnergyRetrieval.v2", energy, 0.7)
    publish("a/<b>&_", task, hr, 0.9)
    publish("a/other-revision", task, "cd" * 20, 0.9)
    publish("a/other-queries", task, hr, 0.9, queries=11)
    publish("a/other-task", "STS12", hr, 0.9)
    publish("a/damaged", task, hr, 0.9).write_text("{")
    shutil.copytree("mteb/results", "mteb/remote/results")

    done = run("show", "--published=mteb", "--json")
    assert "is not valid JSON" in done.err
    assert "2 files of other tasks" in done.err
    assert tables(done.json) == [
        ("mean of 2 of 48 tasks of vidore-v3.1", ["bm25", "mteb/baseline-bm25s"]),
        (f"{task}, english", ["bm25", "a/<b>&_", "mteb/baseline-bm25s"]),
        ("Vidore3EnergyRetrieval.v2, english", ["bm25", "mteb/baseline-bm25s"]),
        (f"{task}, english", ["a/other-revision"]),
        (f"{task}, english", ["a/other-queries"]),
    ]
    assert done.json["rows"][2]["value"] == pytest.approx(0.6)
    assert [(gap["task"], gap["gap"], gap["differs"]) for gap in done.json["gaps"]] == [
        (both[0], pytest.approx(0.5), []),
        (both[1], pytest.approx(0.3), []),
    ]
    shown = run("show", "--published=mteb").out
    assert "published, unverified" in shown
    assert "another number of queries" in shown
    assert "not known to be the same" in shown
    assert r"a/\<b\>\&\_" in run("show", "--published=mteb", "--format=markdown").out
    assert r"\textgreater{}\&\_" in run("show", "--published=mteb", "--format=latex").out
    lines = run("show", "--published=mteb", "--format=csv").out.splitlines()
    assert sum(row["published"] == "True" for row in csv.DictReader(lines)) == 6

    shutil.rmtree(result)
    run("eval", *both, "--encoder=bm25")
    shown = ask("show", "--published=mteb")
    assert not any("bm25" in names for _, names in tables(shown))
    assert [one["what"] for one in shown["gaps"][0]["differs"]] == ["protocol"]
    assert "there is no folder" in run("show", "--published=absent", code=3).err


def test_compare_says_what_is_known_to_differ(hub, encoder):
    revision = serve(hub, "vidore-v3/hr/en")
    result = ask("eval", "vidore-v3/hr/en", "--encoder", encoder, "--name=colpali-v1.3")
    arguments = {"torch_dtype": "torch.bfloat16", "processor": {"max_num_visual_tokens": 768}}
    file = publish(MODEL, "Vidore3HrRetrieval", "cd" * 20, 0.25, 11, loader_kwargs=arguments)
    (gap,) = ask("compare", result["path"], file)["gaps"]
    assert gap["gap"] == pytest.approx(results.metrics(result)["ndcg@10"] - 0.25)
    assert {one["what"]: (one["ours"], one["published"]) for one in gap["differs"]} == {
        "data revision": (revision, "cd" * 20),
        "query count": ("7", "11, by its rounded scores"),
        "protocol": ("standard", "mteb"),
        "query prefix": ("''", "'Query: ', as MTEB now runs this model"),
        "precision": ("float32", "bfloat16"),
    }
    assert {"attention", "token budget"} <= set(gap["unknown"])
    assert "Differs in precision" in run("compare", file, result["path"]).out
    assert "has no mrr@5" in run("compare", result["path"], file, "--metric=mrr@5", code=2).err
    other = publish(MODEL, "SciFact", revision, 0.25)
    assert "no task in common" in run("compare", result["path"], other, code=2).err
    described = file.with_name("model_meta.json")
    assert "not a result of MTEB" in run("compare", result["path"], described, code=2).err


def test_the_forms_that_leaderboards_take(hub, encoder):
    revision = serve(hub, "vidore-v3/hr/en")
    flags = ["--encoder", encoder, "--protocol=mteb", "--index=full"]
    result = ask("eval", "vidore-v3/hr/en", *flags)

    def export(form, path=result["path"], code=0):
        return run("export", path, "--format", form, "--out=out", "--json", code=code)

    done = export("vidore")
    assert "also requires computer_science" in done.err
    scores, description = (json.loads(Path(path).read_text()) for path in done.json["files"])
    ranked = {f"q{q}": {f"p{n}": toy.score(f"word{q}", n) for n in range(7)} for q in range(7)}
    qrels = {f"q{n}": {f"p{n}": 1 + n % 2} for n in range(7)}
    ours = dict(scores["aggregated_metrics"]["by_language"]["english"])
    assert (ours.pop("num_queries"), len(ours)) == (7, 20)
    by_query = pytrec_eval.RelevanceEvaluator(qrels, set(ours)).evaluate(ranked).values()
    assert ours == pytest.approx({key: sum(row[key] for row in by_query) / 7 for key in ours})
    assert scores["aggregated_metrics"]["timing"]["total_retrieval_time_milliseconds"] > 0
    assert [node["component_type"] for node in description["nodes"]] == ["Retriever"]
    fused = ask("eval", "vidore-v3/hr/en", *flags, "--encoder=bm25", "--fuse=rrf")["results"][-1]
    graph = json.loads(Path(export("vidore", fused["path"]).json["files"][-1]).read_text())
    roles = {node["id"]: node["component_type"] for node in graph["nodes"]}
    edges = [(roles[edge["source"]], roles[edge["target"]]) for edge in graph["edges"]]
    assert edges == [("Retriever", "Fusion")] * 2

    (path,) = export("eval-results").json["files"]
    (entry,) = yaml.safe_load(Path(path).read_text())  # and no mean, of one language in six
    assert entry["dataset"] == {
        "id": mteb.mteb_tasks()["vidore-v3/hr/en"].dataset,
        "task_id": "Vidore3HrRetrieval_english_test",
        "revision": revision,
    }
    assert entry["value"] == pytest.approx(100 * ours["ndcg_cut_10"], abs=1e-3)

    written = export("mteb").json
    file, model, settings = map(Path, written["files"] + written["metadata_files"])
    (gap,) = ask("compare", result["path"], file)["gaps"]
    assert (gap["gap"], gap["same_test"]) == (pytest.approx(0, abs=1e-5), True)
    own = ask("eval", builders.documents(), *flags)["path"]
    export("mteb", own)
    export("mteb", own)
    assert len(settings.read_text().splitlines()) == 2
    model.write_text('{"loader": "SiglipModelWrapper"}')
    assert "is no mteb export" in export("mteb", code=2).err
    assert "no English task of ViDoRe v3" in export("vidore", own, code=2).err
    assert "no task whose data is on the Hub" in export("eval-results", own, code=2).err
