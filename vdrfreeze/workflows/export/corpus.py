"""Exports the pages' text and the queries under our ids, in BEIR's layout, for another system."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.choices import TextMode
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.formats.ranking import TextRecord
from vdrfreeze.outputs.folder import OutputFolder
from vdrfreeze.pipeline.data import reload
from vdrfreeze.pipeline.text.stage import TextStage
from vdrfreeze.pipeline.text.stored import TaskText
from vdrfreeze.report import exports
from vdrfreeze.report.exports import File
from vdrfreeze.workspace.workspace import Workspace

NAMES = ("corpus.jsonl", "queries.jsonl", "qrels/test.tsv")


def export(
    ws: Workspace,
    result: Manifest,
    mode: TextMode | None,
    copies: Sequence[Path],
    out: OutputFolder,
) -> Iterator[File]:
    """Yield each task's files, under its first protocol and without variants.

    With several tasks, each has a folder. Without a `mode`, the text is that which the result, or
    a parent of it, was made from, if the store has it.
    """
    by_folder = exports.task_folders(result)
    out.require_free(folder + name for folder, _ in by_folder for name in NAMES)
    for folder, signed in by_folder:
        protocol = signed.results[0].protocol
        task = reload.protocol_tasks(ws.store, signed, copies, result.run.revision)[protocol]
        record = None if mode else _signed_text(result, signed.name, protocol)
        if record and ws.store.blobs.holds(record.sha256):
            text = TaskText(ws.store, record)
        else:
            stage = TextStage.as_signed(ws, record) if record else None
            text = (stage or TextStage(ws, mode)).of(task)
        yield from zip((folder + name for name in NAMES), _contents(task, text), strict=True)


def _signed_text(result: Manifest, task_name: str, protocol: str) -> TextRecord | None:
    tasks = (task for one in result.lineage for task in one.tasks)
    scores = (score for task in tasks if task.name == task_name for score in task.results)
    return next((s.text for s in scores if s.text and s.protocol == protocol), None)


def _contents(task: ProtocolTask, text: TaskText) -> Iterator[bytes]:
    """Yield the corpus, the queries and the qrels. Of rows that share an id, the first counts."""
    pages: dict[str, bytes] = {}
    for page, content in zip(task.pages, text, strict=True):
        line = {"_id": page.id, "title": "", "text": content.text, "text_source": content.source}
        pages.setdefault(page.id, msgspec.json.encode(line) + b"\n")
    yield b"".join(pages.values())

    queries = [{"_id": query.id, "text": query.text} for query in task.queries]
    yield msgspec.json.Encoder().encode_lines(queries)

    qrels = io.StringIO()
    writer = csv.writer(qrels, delimiter="\t", lineterminator="\n")
    writer.writerow(["query-id", "corpus-id", "score"])
    writer.writerows(
        (query.id, *graded) for query in task.queries for graded in query.grades.items()
    )
    yield qrels.getvalue().encode()
