"""Converts a result to other tools' formats. Each exporter yields files, and writes none."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vdrfreeze import files, text
from vdrfreeze.benchmarks import runs
from vdrfreeze.catalog import identity
from vdrfreeze.formats.json_files import pretty_json
from vdrfreeze.formats.manifest import Manifest, Score, TaskResult
from vdrfreeze.results.result import Scored
from vdrfreeze.verifier import envelope

SIGSTORE_MEDIA_TYPE = "application/vnd.dev.sigstore"
File = tuple[str, bytes]  # a relative path, and the content


def trec(scored: Iterable[Scored]) -> Iterator[File]:
    """Yield a TREC run file and a qrels file for each task, index and protocol.

    Scores count down from 100, since trec_eval reads 32-bit floats, in which ours would tie.
    """
    for one in scored:
        _, task, score = one
        run = []
        qrels = []
        for query, outcome in one.outcomes().items():
            query_id = runs.escape_id(query)
            for rank, page in enumerate(outcome.pages, 1):
                run.append(f"{query_id} Q0 {runs.escape_id(page)} {rank} {101 - rank} vdrfreeze\n")
            for page, grade in outcome.judgment.grades:
                qrels.append(f"{query_id} 0 {runs.escape_id(page)} {grade}\n")
        stem = _file_stem(task, score)
        yield f"{stem}.run", "".join(run).encode()
        yield f"{stem}.qrels", "".join(qrels).encode()


def as_csv(scored: Iterable[Scored]) -> Iterator[File]:
    """Yield queries.csv, which has a row of metrics for each query under each setting."""
    rows = list(query_rows(scored))
    out = io.StringIO()
    writer = csv.DictWriter(out, rows[0])
    writer.writeheader()
    for row in rows:
        escaped = {name: text.cell(value) for name, value in row.items() if isinstance(value, str)}
        writer.writerow(row | escaped)
    # The byte-order mark tells Excel the encoding.
    yield "queries.csv", out.getvalue().encode("utf-8-sig")


def parquet(scored: Iterable[Scored]) -> Iterator[File]:
    """Yield queries.parquet, which has a row of metrics for each query under each setting."""
    out = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(list(query_rows(scored))), out)
    yield "queries.parquet", out.getvalue()


def sigstore(sealed: bytes) -> Iterator[File]:
    """Yield a Sigstore bundle for each signature of a DSSE envelope, and an empty trusted root.

    A bundle can hold just one signature.
    """
    signed = envelope.parse(sealed)
    for number, signature in enumerate(signed.signatures, 1):
        bundle = {
            "mediaType": f"{SIGSTORE_MEDIA_TYPE}.bundle.v0.3+json",
            "verificationMaterial": {"publicKey": {"hint": signature.keyid}},
            "dsseEnvelope": envelope.Envelope(signed.payload_type, signed.payload, [signature]),
        }
        yield f"signature-{number}.sigstore.json", pretty_json(bundle)
    trusted_root = {"mediaType": f"{SIGSTORE_MEDIA_TYPE}.trustedroot+json;version=0.1"}
    yield "trusted-root.json", pretty_json(trusted_root)


def task_folders(manifest: Manifest) -> list[tuple[str, TaskResult]]:
    """Return the tasks that are no variants, each after the prefix of its files: none if alone."""
    originals = [task for task in manifest.tasks if not task.variant]
    if len(originals) == 1:
        return [("", originals[0])]
    return [
        ("".join(f"{files.safe_name(part)}/" for part in task.name.split("/")), task)
        for task in originals
    ]


def _file_stem(task: TaskResult, score: Score) -> str:
    """Return the path "TASK/INDEX.PROTOCOL", with each part made safe as a file name."""
    names = [*task.name.split("/"), f"{score.index}.{score.protocol}"]
    return "/".join(map(files.safe_name, names))


def query_rows(scored: Iterable[Scored]) -> Iterator[dict[str, Any]]:
    """Yield each query's metrics under each task, index and protocol."""
    for one in scored:
        _, task, score = one
        is_borrowed = identity.borrows_name(task)
        for query, outcome in one.outcomes().items():
            yield {
                "task": task.name,
                "index": score.index,
                "protocol": score.protocol,
                "query": query,
                "facets": "; ".join(map("=".join, outcome.judgment.facets)),
                "top_page": next(iter(outcome.pages), ""),
                "best_relevant_rank": outcome.rank,
                **outcome.metrics,
                "borrowed_name": is_borrowed,
            }
