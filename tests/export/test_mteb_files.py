from pathlib import Path

import mteb
import pytest
from mteb.results import TaskResult

from support import builders, toy
from support.command import ask
from support.results import metrics
from vdrfreeze.catalog import search
from vdrfreeze.catalog.mteb import mteb_tasks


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
    (path,) = ask("export", result["path"], "--format", "mteb", "--out", "out")["files"]
    loaded = TaskResult.from_disk(Path(path))
    assert loaded.task.metadata.main_score == "recall_at_10"
    assert loaded.get_score(getter=lambda s: s["ndcg_at_10"]) == pytest.approx(
        metrics(result)["ndcg@10"], abs=1e-5
    )
    found = mteb.ResultCache(cache_path="out").load_results(require_model_meta=False)
    assert [task.task_name for model in found for task in model.task_results] == [loaded.task_name]


def test_our_names_for_mteb_tasks_are_its_own():
    for ours in mteb_tasks().values():
        theirs = mteb.get_task(ours.name).metadata
        assert (ours.main_score, [ours.split]) == (theirs.main_score, theirs.eval_splits)
        assert ours.subset in theirs.hf_subsets_to_langscripts
