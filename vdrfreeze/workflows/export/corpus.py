"""Exports the pages' text and the queries under our ids, in BEIR's layout, for another system."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from vdrfreeze import files
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.choices import TextMode
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.formats.ranking import TextRecord
from vdrfreeze.pipeline import result_files
from vdrfreeze.pipeline.data import reload
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.pipeline.text.stage import TextStage
from vdrfreeze.pipeline.text.stored import TaskText
from vdrfreeze.report.exports import File
from vdrfreeze.store.home import Store


def export(
    store: Store,
    executor: Executor,
    result: Manifest,
    mode: TextMode | None,
    copies: Sequence[Path],
) -> Iterator[File]:
    """Yield each task's files, under its first protocol and without variants.

    With several tasks, each has a folder. Without a `mode`, the text is that which the result, or
    a parent of it, was made from, if the store has it.
    """
    originals = [task for task in result.tasks if not task.variant]
    for signed in originals:
        protocol = signed.results[0].protocol
        task = reload.protocol_tasks(store, signed, copies)[protocol]
        record = None if mode else _signed_text(result, signed.name, protocol)
        if record and store.blobs.holds(record.sha256):
            text = TaskText(store, record)
        else:
            text = TextStage(store, executor, record.mode if record else mode).of(task)
        parts = map(files.safe_name, signed.name.split("/")) if len(originals) > 1 else ()
        folder = "".join(f"{part}/" for part in parts)
        yield from ((folder + name, data) for name, data in _files(task, text))


def _signed_text(result: Manifest, task_name: str, protocol: str) -> TextRecord | None:
    tasks = (task for one in result_files.lineage(result) for task in one.tasks)
    scores = (score for task in tasks if task.name == task_name for score in task.results)
    return next((s.text for s in scores if s.text and s.protocol == protocol), None)


def _files(task: ProtocolTask, text: TaskText) -> Iterator[File]:
    """Yield the corpus, the queries and the qrels. Of rows that share an id, the first counts."""
    pages: dict[str, bytes] = {}
    for page, content in zip(task.pages, text, strict=True):
        line = {"_id": page.id, "title": "", "text": content.text, "text_source": content.source}
        pages.setdefault(page.id, msgspec.json.encode(line) + b"\n")
    yield "corpus.jsonl", b"".join(pages.values())

    queries = [{"_id": query.id, "text": query.text} for query in task.queries]
    yield "queries.jsonl", msgspec.json.Encoder().encode_lines(queries)

    qrels = io.StringIO()
    writer = csv.writer(qrels, delimiter="\t", lineterminator="\n")
    writer.writerow(["query-id", "corpus-id", "score"])
    writer.writerows(
        (query.id, *graded) for query in task.queries for graded in query.grades.items()
    )
    yield "qrels/test.tsv", qrels.getvalue().encode()
