"""What `label` shows a person, and what it does with each key. The file is its only state."""

from functools import cache, partial
from itertools import islice
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from vdrfreeze import digests
from vdrfreeze.benchmarks.layouts import judgments_file
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.content.page_job import RenderRequest
from vdrfreeze.content.renderer import PageRenderer
from vdrfreeze.content.text import task_languages
from vdrfreeze.content.text.stage import TextStage
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.protocol import STANDARD
from vdrfreeze.formats.ranking import GradeSources
from vdrfreeze.formats.task import Query
from vdrfreeze.retrieval.bm25.index import Fields
from vdrfreeze.systems.bm25 import Bm25Settings
from vdrfreeze.workflows.export.top_pages import as_png
from vdrfreeze.workflows.labelling import material, pools
from vdrfreeze.workflows.labelling.pools import PoolOptions
from vdrfreeze.workflows.search import snippet
from vdrfreeze.workspace.workspace import Workspace

HITS = 8


class Action(Record, frozen=True):
    """What the page asks for."""

    kind: Literal["grade", "reword", "drop", "undo"]
    task: int = 0
    query: str = ""
    page: int = 0  # its place in the pool
    grade: Literal[0, 1, 2] = 0
    wording: Annotated[str, msgspec.Meta(max_length=2000)] = ""


class ShownPage(Record, frozen=True):
    """A page to grade."""

    place: int
    name: str
    has_image: bool
    text: str  # all of it if it has no image, and a snippet if a search found it


class View(Record, frozen=True):
    """All that the person sees. It has no model's grade, no system and no rank."""

    queries: int
    queries_done: int
    grades: int  # that people have given
    task: int = 0
    query: str | None = None  # None: all are done
    question: str = ""
    pages: int = 0
    pages_done: int = 0
    page: ShownPage | None = None


class LabelSession:
    """Serves whole queries in a seeded random order, so that those checked are a fair sample."""

    def __init__(self, ws: Workspace, options: PoolOptions, by: str, seed: int) -> None:
        if judgments_file.is_model(by) or not by.strip():
            raise BadInput(f"--by {by} is not a person's name", "Give your own.")
        self._ws = ws
        self.tasks = pools.pooled(ws, options)
        self._by = by.strip()
        self._seed = seed
        self._renderer = PageRenderer(ws)
        self._places = [{p.id: n for n, p in enumerate(one.task.pages)} for one in self.tasks]
        self._index = cache(self._make_index)
        self._undone: tuple[int, str, str] | None = None
        self.view()  # which raises now if a file cannot be read

    def view(self) -> View:
        """Return the first page that no person has graded, or that whose grade was just undone."""
        queries = [(n, q) for n, one in enumerate(self.tasks) for q in one.graded(one.entered())]
        queries.sort(key=lambda one: self._order(self.tasks[one[0]].task.spec.name, one[1].id))
        grades = sum(len(query.sources.by_people) for _, query in queries if query.sources)
        unfinished = [(n, query) for n, query in queries if self._pages(n, query)[1]]
        view = View(len(queries), len(queries) - len(unfinished), grades)
        task, name, page = self._undone or (0, None, "")
        self._undone = None
        if page in self._places[task]:
            unfinished = [(n, query) for n, query in queries if (n, query.id) == (task, name)]
        if not unfinished:
            return view
        task, query = unfinished[0]
        pages, left = self._pages(task, query)
        if page not in self._places[task]:
            page = min(left, key=partial(self._order, query.id))
        return replace(
            view,
            task=task,
            query=query.id,
            question=query.text,
            pages=len(pages),
            pages_done=len(pages) - len(left),
            page=self._shown(task, page),
        )

    def act(self, action: Action) -> None:
        """Put an action on the disk. Raises LookupError if it names what is not there."""
        pooled = self.tasks[action.task]
        if action.kind == "undo":
            self._undo()
        elif action.kind == "grade":
            page = pooled.task.pages[action.page].id
            pooled.sheet.add([pooled.row(action.query, page, action.grade, self._by)])
        elif action.kind == "drop":
            pooled.sheet.add([pooled.row(action.query, "", judgments_file.DROPPED, self._by)])
        elif wording := " ".join(action.wording.split()):
            pooled.sheet.add([pooled.row(action.query, "", "", self._by, reworded=wording)])

    def search(self, number: int, words: str) -> list[ShownPage]:
        """Find pages by BM25, or by the name of their file and their number."""
        index, texts = self._index(number)
        ids = list(texts)
        name, _, last = words.strip().casefold().rpartition(" ")
        named = [p for p in ids if name and name in p.casefold() and p.endswith(f"#page={last}")]
        named += [page for page in ids if page.casefold() == last]
        scores = index.scores(words)
        best = [ids[row] for row in np.argsort(-scores, kind="stable")[:HITS] if scores[row] > 0]
        return [
            self._shown(number, page, snippet(texts[page], words))
            for page in list(dict.fromkeys(named + best))[:HITS]
        ]

    def image(self, number: int, place: int) -> bytes:
        """Return a page as a PNG."""
        task = self.tasks[number].task
        request = RenderRequest.of(task.pages[place], task)
        self._renderer.render([request])
        if request in self._renderer.errors:
            raise self._renderer.errors[request]
        return as_png(partial(material.image, self._renderer, request))

    def _pages(self, number: int, query: Query) -> tuple[list[str], list[str]]:
        """Return a query's pages, and those that are still to grade."""
        sources = query.sources or GradeSources()
        pooled = self.tasks[number].pages[query.id] | dict(sources.by_model)
        cited, human = dict(sources.cited), sources.human
        pages = [page for page in pooled if page in self._places[number] and page not in cited]
        return pages, [page for page in pages if page not in human]

    def _order(self, *names: str) -> str:
        return digests.of_bytes(repr((self._seed, *names)).encode())

    def _undo(self) -> None:
        """Take this person's last row out of the file that was written last."""
        written = [one for one in self.tasks if one.sheet.exists]
        if not written:
            return
        sheet = max(written, key=lambda one: one.sheet.path.stat().st_mtime_ns).sheet
        row = sheet.remove_last(lambda row: row["by"] == self._by and bool(row["question"]))
        for number, one in enumerate(self.tasks):
            if row and one.sheet.path == sheet.path and row["task"] in ("", one.task.spec.name):
                self._undone = number, row["query"], row["page"]

    def _shown(self, number: int, page: str, passage: str = "") -> ShownPage:
        place = self._places[number][page]
        has_image = self.tasks[number].task.pages[place].location is not None
        return ShownPage(
            place, page, has_image, passage if has_image else self._index(number)[1][page]
        )

    def _make_index(self, number: int) -> tuple[Fields, dict[str, str]]:
        """Index the pages' text. OCR takes seconds a page, so only what it has read is used."""
        base = self.tasks[number].task
        task = ProtocolTask(base, STANDARD, base.pages, base.queries)
        texts = dict.fromkeys((page.id for page in base.pages), "")
        texts |= {
            base.pages[row].id: one.text for row, one in TextStage(self._ws, None).at_hand(task)
        }
        settings = Bm25Settings()
        sample = islice(texts.values(), 0, None, len(texts) // task_languages.SAMPLE + 1)
        return settings.index(base, settings.languages_of(task, sample), texts.values), texts
