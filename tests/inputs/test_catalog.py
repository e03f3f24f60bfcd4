import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from support import builders, results, toy
from support.command import ask, run
from vdrfreeze.catalog import lookup, search

POOLS = {
    "vdr-multilingual": 15,
    "visrag": 6,
    "mmlongbench-doc": 2,
    "jinavdr": 96,
    "miracl-vision": 18,
    "nayana": 23,
    "vidoseek": 2,
    "vidore-v1": 10,
    "vidore-v2": 4,
    "vidore-v3": 48,
    "vidore-v3.1": 48,
    "mmdocir": 10,
    "real-mm-rag": 4,
    "kovidore-v2": 4,
    "irpapers": 1,
    "sds-kopub": 1,
    "evie-138": 138,
    "unicbench": 3,
    "omnidocbench": 1,
    "real5-omnidocbench": 5,
}


def all_tasks():
    return [t for f in lookup.families() for b in lookup.entries(f).values() for t in b.tasks]


@pytest.mark.parametrize(("name", "pools"), POOLS.items())
def test_the_number_of_pools(name, pools, hub):
    assert len({task["name"] for task in ask("list", name)["tasks"]}) == pools
    assert re.search(rf"{name} +{pools} ", run("list").out)
    assert hub.requests == []


@pytest.mark.parametrize(
    ("name", "totals"),
    [
        ("miracl-vision", (7_898, 338_734, 10_094)),
        ("vidore-v3", (6 * 2_419, 6 * 19_252, 6 * 12_336)),
        ("vidore-v3.1", (6 * 2_419, 6 * 19_252, 6 * 12_336)),
        ("mmdocir", (1_658, 20_395, 2_107)),
        ("jinavdr@mteb", (55_776, 70_615, 57_391)),
    ],
)
def test_reported_counts_add_up_to_the_published_totals(name, totals):
    reported = [task["counts"]["reported"][-1] for task in ask("list", name)["tasks"]]
    assert (
        tuple(sum(r[field] for r in reported) for field in ("queries", "pages", "qrels")) == totals
    )


def test_every_revision_is_a_full_commit_and_no_pool_is_listed_twice():
    tasks = [t for t in all_tasks() if t.layout != "parsing"]  # whose commit we do not know
    assert all(re.fullmatch("[0-9a-f]{40}", t.source.revision) for t in tasks if t.source.revision)
    pools = Counter(
        repr((t.source, t.sources, t.configs, t.files, t.where, t.protocol)) for t in tasks
    )
    assert max(pools.values()) == 1


def test_every_task_of_a_family_that_mteb_pools_otherwise_has_its_copy():
    copies = {
        task.name: search.copy_for("mteb", task) for task in all_tasks() if "@" not in task.name
    }
    assert [name for name, copy in copies.items() if copy and not copy.tasks] == []


def test_avg4_is_the_mean_of_the_four_families_means(hub):
    """Every pool has one query and two pages. Its run is right or wrong by a rule of its own."""
    tasks = [task for choice in lookup.suite_tasks("evie-138")[0] for task in choice.tasks]
    page_rows = [{"id": page, "image": toy.cell(page)} for page in "ab"]
    tables = {
        "rows": builders.parquet(builders.paired_rows(("q", "a"), (None, "b"))),
        "corpus": builders.parquet(page_rows),
        "queries": builders.parquet([{"id": "0", "text": "q"}]),
        "qrels": builders.parquet([{"query-id": "0", "corpus-id": "a", "score": 1}]),
    }
    by_family = {}
    for number, task in enumerate(tasks):
        files = hub.repositories.setdefault(task.source.hub, {})
        for role in ["rows"] if task.layout == "paired" else ["corpus", "queries", "qrels"]:
            folder = task.configs.get(role, "data" if role == "rows" else role)
            files[f"{folder}/test-00000-of-00001.parquet"] = tables[role]
        is_right = number % 5 < 2
        builders.write("runs", {f"{task.name}.trec": f"0 Q0 {'a' if is_right else 'b'} 1 1 x"})
        by_family.setdefault(task.name.partition("/")[0], []).append(is_right)
    result = ask("score", "evie-138", "--run", "runs")
    assert [len(pools) for pools in by_family.values()] == [10, 4, 48, 76]
    (score,) = result["summary"]["evie-138"]["results"]
    assert score["protocol"] == "evie"
    assert score["metrics"]["ndcg@10"] == pytest.approx(
        np.mean(list(map(np.mean, by_family.values())))
    )
    assert "jinavdr" not in result["summary"]
    run("verify", result["path"])


@pytest.mark.parametrize(("rows", "unanswerable"), [(1091, 244), (1082, 223)])
def test_both_versions_of_mmlongbenchs_annotations(rows, unanswerable):
    """The PDFs are stand-ins, each as long as its questions need."""
    text = (builders.real_data("mmlongbench-annotations") / f"samples-{rows}.json").read_text()
    samples, lengths = json.loads(text), Counter()
    for sample in samples:
        cited = [page for page in json.loads(sample["evidence_pages"]) if page != 1418]
        lengths[sample["doc_id"]] = max([1, lengths[sample["doc_id"]], *cited])
    pdfs = {name: builders.text_pdf(*[""] * length) for name, length in lengths.items()}
    builders.write("bench", pdfs | {"samples.json": text})
    (task,) = ask("fetch", "bench")["tasks"]
    found, queries = results.findings(task), results.counts(task)[0]
    assert (len(pdfs), found["unanswerable"]) == (135, unanswerable)
    assert queries + found["no-evidence"] + unanswerable == rows
    if rows == 1091:  # of 838 with evidence, four cite only page 0, and one also cites 1418
        assert (queries, found["no-evidence"]) == (838 - 4, 9 + 4)
        assert (found["bad-evidence-pages"], found["repeated-evidence-pages"]) == (5, 2)
    assert Path("lockfiles/bench.lock.json").exists()
