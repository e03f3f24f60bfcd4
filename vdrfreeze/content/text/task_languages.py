"""Says which languages a task is in, by its settings, its queries' table or the catalog."""

from collections.abc import Iterable, Iterator, Sequence

from vdrfreeze.catalog import lookup
from vdrfreeze.catalog.mteb import mteb_tasks
from vdrfreeze.formats.task import Task
from vdrfreeze.languages import detect, known

SAMPLE = 200  # the pages, and the queries, from which languages are found


def of_pages(task: Task) -> list[str]:
    """Return the languages that --language or benchmark.toml gives the pages."""
    return list(map(known.require_named, task.spec.languages))


def of_queries(task: Task) -> list[str]:
    """Return the languages that the queries' table states, or else the one in the catalog."""
    in_table = [
        task.language or "",
        *(x for q in task.queries for x in q.facets.get("language", ())),
    ]
    stated = list(dict.fromkeys(filter(None, map(known.named, dict.fromkeys(in_table)))))
    return stated or list(filter(None, map(known.named, in_catalog(task))))[:1]


def for_ocr(task: Task, texts: Iterable[str]) -> list[str]:
    """Return the languages that scans may be in, given some text that other pages have.

    Unless they are stated, they are each script's commonest among those that need Tesseract.
    """
    if stated := of_pages(task):
        return stated
    found = detect.by_script([*texts, *query_sample(task)], of_queries(task))
    return [one for own in found.values() for one in list(filter(known.tesseract_file, own))[:1]]


def query_sample(task: Task) -> Sequence[str]:
    """Return the texts of some queries, evenly spread."""
    return [query.text for query in task.queries[:: len(task.queries) // SAMPLE + 1]]


def in_catalog(task: Task) -> Iterator[str]:
    """Yield what may name a catalog task's language, best first."""
    family, *below = task.spec.name.split("/")
    family = family.partition("@")[0]
    tasks = mteb_tasks()
    for name in (family, f"{family}@mteb"):
        if entry := tasks.get("/".join([name, *below])):
            yield entry.languages
    if family in lookup.families():
        yield from reversed(below)  # as in miracl-vision/de
