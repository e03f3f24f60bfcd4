"""A result in other tools' formats. Each function yields files: a relative path, and its bytes."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vdrfreeze import files, text
from vdrfreeze.attest import envelope
from vdrfreeze.benchmarks import runs
from vdrfreeze.catalog.mteb import MtebTask, mteb_tasks
from vdrfreeze.formats.base import pretty_json
from vdrfreeze.formats.manifest import Manifest, Score, TaskResult
from vdrfreeze.report.outcomes import Scored

MTEB_MEASURES = {"hit": "hit_rate"}
SIGSTORE = "application/vnd.dev.sigstore"
File = tuple[str, bytes]


def stem(task: TaskResult, score: Score) -> str:
    names = [*task.name.split("/"), f"{score.index}.{score.protocol}"]
    return "/".join(map(files.safe_name, names))


def trec(scored: Iterable[Scored]) -> Iterator[File]:
    """Scores count down from 100, since trec_eval reads 32-bit floats, in which ours would tie."""
    for task, score, queries in scored:
        run, qrels = [], []
        for query, outcome in queries.items():
            name = runs.token(query)
            run += [
                f"{name} Q0 {runs.token(p)} {n} {101 - n} vdrfreeze\n"
                for n, p in enumerate(outcome.pages, 1)
            ]
            qrels += [
                f"{name} 0 {runs.token(page)} {grade}\n" for page, grade in outcome.judgment.grades
            ]
        yield f"{stem(task, score)}.run", "".join(run).encode()
        yield f"{stem(task, score)}.qrels", "".join(qrels).encode()


def as_csv(scored: Iterable[Scored]) -> Iterator[File]:
    rows, out = list(_rows(scored)), io.StringIO()
    writer = csv.DictWriter(out, rows[0])
    writer.writeheader()
    writer.writerows(
        {k: text.cell(v) if isinstance(v, str) else v for k, v in r.items()} for r in rows
    )
    yield "queries.csv", out.getvalue().encode("utf-8-sig")  # the mark tells Excel the encoding


def parquet(scored: Iterable[Scored]) -> Iterator[File]:
    pq.write_table(pa.Table.from_pylist(list(_rows(scored))), out := io.BytesIO())
    yield "queries.parquet", out.getvalue()


def mteb(claims: Manifest) -> Iterator[File]:
    """A score gets MTEB's name for its task only if it follows MTEB's protocol, on MTEB's data."""
    known = mteb_tasks()
    documents: dict[tuple[str, str], list[Any]] = defaultdict(list)
    for task in claims.tasks:
        for score in task.results:
            is_theirs = score.protocol == "mteb" and task.name in known and task.spec.source.hub
            ours = "-".join(
                files.safe_name(part) for part in ("vdrfreeze", task.name, score.protocol)
            )
            entry = (
                known[task.name]
                if is_theirs
                else MtebTask(ours, task.spec.split, "default", _mteb_key(task.spec.metric), "")
            )
            values = {_mteb_key(name): round(value, 5) for name, value in score.metrics.items()}
            about = {
                "main_score": values.get(entry.main_score),
                "hf_subset": entry.subset,
                "languages": entry.languages.split(),
            }
            documents[score.index, entry.name].append((task, entry.split, values | about))
    model, revision = (
        files.safe_name(claims.system.name),
        (claims.system.id or claims.result_id)[7:19],
    )
    for (index, name), subsets in documents.items():
        task, split, _ = subsets[0]
        document = {
            "dataset_revision": task.spec.source.revision or "none",
            "task_name": name,
            "mteb_version": None,
            "scores": {split: [values for *_, values in subsets]},
            "evaluation_time": None,
        }
        folder = f"vdrfreeze__{model}-{files.safe_name(index)}/{files.safe_name(revision)}"
        yield f"results/{folder}/{name}.json", pretty_json(document)


def sigstore(sealed: bytes) -> Iterator[File]:
    """A Sigstore bundle holds just one signature."""
    whole = envelope.parse(sealed)
    for number, signature in enumerate(whole.signatures, 1):
        bundle = {
            "mediaType": f"{SIGSTORE}.bundle.v0.3+json",
            "verificationMaterial": {"publicKey": {"hint": signature.keyid}},
            "dsseEnvelope": envelope.Envelope(whole.payload_type, whole.payload, [signature]),
        }
        yield f"signature-{number}.sigstore.json", pretty_json(bundle)
    yield (
        "trusted-root.json",
        pretty_json({"mediaType": f"{SIGSTORE}.trustedroot+json;version=0.1"}),
    )


def _rows(scored: Iterable[Scored]) -> Iterator[dict[str, Any]]:
    for task, score, queries in scored:
        for query, outcome in queries.items():
            yield {
                "task": task.name,
                "index": score.index,
                "protocol": score.protocol,
                "query": query,
                "facets": "; ".join(map("=".join, outcome.judgment.facets)),
                "top_page": next(iter(outcome.pages), ""),
                "best_relevant_rank": outcome.rank,
                **outcome.metrics,
            }


def _mteb_key(metric: str) -> str:
    measure, _, cutoff = metric.partition("@")
    return f"{MTEB_MEASURES.get(measure, measure)}_at_{cutoff}"
