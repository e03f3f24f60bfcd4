"""Writes a submission to ViDoRe's pipeline leaderboard, as vidore-benchmark's repository has them.

That is a file of metrics for the English queries of each domain of ViDoRe v3, and a description.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from vdrfreeze import files
from vdrfreeze.catalog import identity
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.json_files import pretty_json
from vdrfreeze.formats.manifest import Manifest, Score, TaskResult
from vdrfreeze.progress import Reporter
from vdrfreeze.report.exports import File
from vdrfreeze.results.result import Scored

ENGLISH_TASK = re.compile(r"vidore-v3(?:\.1)?/(\w+)/en")
PROTOCOLS = ("standard", "mteb")  # which have trec_eval's gains
# trec_eval's names for the metrics that the leaderboard requires. A ranking has 100 pages.
METRICS = {
    "map": "map@100",
    "recip_rank": "mrr@100",
    **{f"P_{k}": f"precision@{k}" for k in (1, 5, 10, 20)},
    **{f"recall_{k}": f"recall@{k}" for k in (1, 5, 10, 20, 50, 100)},
    **{f"ndcg_cut_{k}": f"ndcg@{k}" for k in (1, 5, 10, 20, 100)},
    **{f"map_cut_{k}": f"map@{k}" for k in (1, 10, 100)},
}


def submission(manifest: Manifest, scored: Iterable[Scored], reporter: Reporter) -> Iterator[File]:
    """Yield the files for one index's scores. Raises BadInput if none is of such a task."""
    by_domain: dict[str, Scored] = {}
    for one in scored:
        match = ENGLISH_TASK.fullmatch(one.task.name)
        if match and one.score.protocol in PROTOCOLS and identity.entry_for(one.task):
            by_domain.setdefault(match[1], one)
    if not by_domain:
        problem = "the result has no English task of ViDoRe v3, under the standard or mteb protocol"
        raise BadInput(problem, "Evaluate vidore-v3 or vidore-v3.1.")
    domains = {name.split("/")[1] for name in identity.specs("vidore-v3")}
    if missing := sorted(domains - by_domain.keys()):
        reporter.warn(f"the leaderboard also requires {', '.join(missing)}")
    name = files.safe_name(manifest.name)
    for domain, one in by_domain.items():
        path = f"results/metrics/{name}/vidore_v3_{domain}.json"
        yield path, pretty_json(_metrics_file(manifest, domain, one))
    path = f"results/pipeline_descriptions/{name}/description.json"
    yield path, pretty_json(_description(manifest, name))


def _metrics_file(manifest: Manifest, domain: str, scored: Scored) -> dict[str, Any]:
    _, task, score = scored
    values = {theirs: score.metrics[ours] for theirs, ours in METRICS.items()}
    values["num_queries"] = score.counts.queries
    return {
        "dataset": f"vidore/vidore_v3_{domain}",
        "split": task.spec.split,
        "language": "english",
        "pipeline_args": {"index": score.index, "protocol": score.protocol},
        "aggregated_metrics": {
            "overall": values,
            "by_language": {"english": values},
            "timing": _timing(manifest, task, score),
            "infos": {
                "result_id": manifest.result_id,
                "data": task.spec.source.hub,
                "revision": task.spec.source.revision,
            },
        },
    }


def _timing(manifest: Manifest, task: TaskResult, score: Score) -> dict[str, float | None]:
    """Return the times in milliseconds, from the run's mean rates. What it did not time is None.

    The work of a fusion or a reranking lies partly in other runs, so it has no times.
    """
    run = manifest.run
    pages, queries = score.counts.pages, score.counts.queries
    costs = run.costs.get(task.name, {}).get(score.index)

    def encoding(stage: str) -> float | None:
        if not score.has_vectors:
            return 0.0
        done = run.computed.get(stage)
        return 1000 * run.seconds.get(stage, 0) / done if done else None

    per_page, per_query = encoding("encoding_pages"), encoding("encoding_queries")
    indexing = search = None
    if costs and not manifest.parents and not manifest.system.is_imported:
        if per_page is not None:
            indexing = per_page * pages + 1000 * (costs.build_seconds or 0)
        if per_query is not None and costs.queries_per_second:
            search = (per_query + 1000 / costs.queries_per_second) * queries
    total = None if indexing is None or search is None else indexing + search
    return {
        "total_retrieval_time_milliseconds": total,
        "indexing_time_milliseconds": indexing,
        "search_time_milliseconds": search,
        "num_queries": queries,
        "num_corpus": pages,
        "indexing_throughput_ms_per_doc": indexing and indexing / pages,
        "search_throughput_ms_per_query": search and search / queries,
    }


def _description(manifest: Manifest, name: str) -> dict[str, Any]:
    """Describe the system as a graph, in which each result's parents lead to it."""
    nodes: dict[str, dict[str, Any]] = {}
    edges = []
    pending = [manifest]
    while pending:
        result = pending.pop()
        if _node_id(result) not in nodes:
            nodes[_node_id(result)] = _node(result)
            edges += [
                {"source": _node_id(one), "target": _node_id(result)} for one in result.parents
            ]
            pending += result.parents
    run = manifest.run
    return {
        "pipeline_name": name,
        "pipeline_alias": name,
        "description": f"{manifest.system.name}, as vdrfreeze ran it. Result {manifest.result_id}",
        "module_path": None,
        "class_name": None,
        "hardware_information": {"num_cpu_cores": run.threads, "devices": run.devices},
        "nodes": list(reversed(nodes.values())),
        "edges": edges,
    }


def _node_id(result: Manifest) -> str:
    return f"{result.system.kind}_{result.result_id.removeprefix('sha256:')[:8]}"


def _node(result: Manifest) -> dict[str, Any]:
    system = result.system
    score = result.tasks[0].results[0]
    modalities = {"image": score.images, "text": score.text}
    return {
        "id": _node_id(result),
        "component_type": {0: "Retriever", 1: "Reranker"}.get(len(result.parents), "Fusion"),
        "model_name": system.origin.get("model", system.name),
        "modalities": [modality for modality, is_read in modalities.items() if is_read],
        "description": system.description,
    }
