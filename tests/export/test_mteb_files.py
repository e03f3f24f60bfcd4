import csv
import json
import runpy
from pathlib import Path

import mteb
import pytest
import yaml
from huggingface_hub import parse_eval_result_entries
from mteb.models import ModelMeta
from mteb.results import TaskResult, task_result

from support import builders, toy
from support.command import ask
from support.results import metrics
from vdrfreeze.catalog import identity, search
from vdrfreeze.catalog.mteb import MtebTask, counterparts


def test_mteb_loads_our_files_under_its_own_task_name(hub, encoder):
    (spec,) = search.choose("visrag@mteb/chartqa").tasks
    tables = {
        "corpus": [{"corpus-id": name, "image": toy.cell(name)} for name in "abc"],
        "queries": [{"query-id": "q", "query": "red barn"}],
        "qrels": [{"query-id": "q", "corpus-id": "b", "score": 1}],
    }
    hub.repositories[spec.source.hub] = {
        f"{name}/{spec.split}-00000-of-00001.parquet": builders.parquet(rows)
        for name, rows in tables.items()
    }
    result = ask("eval", "visrag/chartqa", "--encoder", encoder, "--protocol=mteb", "--index=full")
    written = ask("export", result["path"], "--format", "mteb", "--out", "out")
    path, _, settings = written["files"] + written["metadata_files"]
    loaded = TaskResult.from_disk(Path(path))
    assert loaded.task.metadata.main_score == "recall_at_10"
    assert loaded.get_score(getter=lambda s: s["ndcg_at_10"]) == pytest.approx(
        metrics(result)["ndcg@10"], abs=1e-5
    )
    found = mteb.ResultCache(cache_path="out").load_results()
    assert [task.task_name for model in found for task in model.task_results] == [loaded.task_name]
    assert found.to_dataframe()["vdrfreeze/toy-full"].tolist() == [metrics(result)["recall@10"]]
    described = json.loads(Path(path).with_name("model_meta.json").read_text())
    assert len(ModelMeta.model_validate(described | {"loader": None}).revision) == 40
    (line,) = task_result._read_run_settings_from_file(Path(settings))
    assert (line["task"], line["subsets"]) == (loaded.task_name, ["default"])

    (path,) = ask("export", result["path"], "--format", "eval-results", "--out", "out")["files"]
    ours = parse_eval_result_entries(yaml.safe_load(Path(path).read_text()))
    theirs = loaded._to_hf_benchmark_result().root
    assert [(one.dataset_id, one.task_id, one.dataset_revision, one.value) for one in ours] == [
        (one.dataset.id, one.dataset.task_id, one.dataset.revision, one.value) for one in theirs
    ]


def test_our_table_of_mteb_tasks_is_the_installed_versions():
    rows = [row for rows in counterparts().values() for row in rows]
    by_name = {name: mteb.get_task(name).metadata for name in {row.name for row in rows}}
    for row in rows:
        theirs = by_name[row.name]
        assert row == MtebTask(
            theirs.name,
            *theirs.eval_splits,
            row.subset,
            theirs.main_score,
            " ".join(theirs.hf_subsets_to_langscripts[row.subset]),
            theirs.category,
            theirs.dataset["path"],
            theirs.dataset["revision"],
        )
    assert {(row.name, row.subset) for row in rows} == {
        (name, subset) for name, one in by_name.items() for subset in one.hf_subsets
    }
    current = mteb.get_tasks(task_types=["DocumentUnderstanding"])
    lacking = {task.metadata.name for task in current} - by_name.keys()
    assert {name for name in lacking if "Reranking" not in name} == {
        "DanRAGT2IRetrieval",  # whose judgments are lists in its queries
        "DanRAGT2ITRetrieval",
        "IRPapersT2ITRetrieval",  # which drops four pages
    }


def test_the_catalogs_counts_are_those_of_the_copy_that_mteb_reads():
    for name, rows in counterparts().items():
        reported = identity.specs(name)[name].reported
        counts = {one.queries + one.pages for one in reported if one.queries and one.pages}
        for row in rows:
            stats = mteb.get_task(row.name).metadata.descriptive_stats[row.split]
            stats = stats.get("hf_subset_descriptive_stats", {}).get(row.subset, stats)
            assert stats["num_samples"] in counts, name


def test_the_table_of_hub_tasks_is_that_of_the_installed_mteb():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/mteb_tasks.py"))
    _header, *rows = map(tuple, csv.reader(script["TABLE"].read_text().splitlines()))
    assert rows == script["rows"]()
    assert ("mteb/arguana", "", "ArguAna", "t2t", "yes") in rows
