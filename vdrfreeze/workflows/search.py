"""`search`: answers one query, from a result or from a folder, with snippets and a heat map."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from vdrfreeze.benchmarks import lock, resolve, sensitive, unlabelled
from vdrfreeze.benchmarks.lock import LockOptions
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.content.text.stage import TextStage
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import index
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.benchmark import Bench
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.manifest import FILE_NAME
from vdrfreeze.formats.protocol import STANDARD
from vdrfreeze.formats.settings import parse_settings
from vdrfreeze.formats.task import Query, Task
from vdrfreeze.languages import detect
from vdrfreeze.models import forecast
from vdrfreeze.results.result import Result
from vdrfreeze.results.seal import SURROGATE
from vdrfreeze.retrieval.bm25 import terms
from vdrfreeze.systems import kinds
from vdrfreeze.systems.base import Answer
from vdrfreeze.systems.spec import SystemSpec
from vdrfreeze.verifier import signed_result
from vdrfreeze.workflows import explain
from vdrfreeze.workflows.plan import as_given
from vdrfreeze.workspace.sources.fetcher import Fetcher
from vdrfreeze.workspace.workspace import Workspace

CHARACTERS = 132  # two lines of a terminal
LEAD = 3  # the words before the first match
WORD = re.compile(r"\S{1,30} ?")  # a script without spaces is cut into pieces


class SearchOptions(NamedTuple):
    """How to search. The fields mirror the flags."""

    encoder: str | None = None
    settings: Sequence[str] = ()
    text: str | None = None
    index_spec: str | None = None
    task: str | None = None
    top: int = 10
    copies: Sequence[Path] = ()
    out: Path | None = None
    force: bool = False
    sensitive: bool = False


class Hit(Record, frozen=True):
    """One page that was found."""

    page: str
    score: float
    snippet: str  # empty if the page has no text


class SearchOutcome(Record, frozen=True):
    """What `search --json` prints."""

    hits: list[Hit]  # best first
    query: str
    task: str
    pages: int
    system: str
    index: str
    result_id: str | None  # None: a folder was searched
    findings: list[Finding] = []  # on a folder, such as its files that were not searched
    picture: str | None = None


def search(ws: Workspace, target: str, query: str, options: SearchOptions) -> SearchOutcome:
    """Rank the pages of a result or of a folder, and draw the best if `options.out` says where."""
    if not query.strip() or SURROGATE.search(query):
        raise BadInput("the query is blank, or is not UTF-8", "Give the words to search for.")
    output = explain.heat_map_file(options.out, options.force) if options.out else None
    of_target = _of_result if signed_result.is_signed(Path(target)) else _of_folder
    task, answer, found = of_target(ws, target, query, options)

    rows = {page.id: row for row, page in reversed(list(enumerate(task.pages)))}
    ranked = zip(answer.ranking.pages, answer.ranking.scores, strict=True)
    top = [(page, score) for page, score in ranked if score is not None][: options.top]
    wanted = [rows[page] for page, _ in top if page in rows]
    texts = {}
    if options.sensitive or not sensitive.among(ws.store, [task.base]):
        texts = _texts(ws, task, answer, wanted)
    elif output:
        sensitive.require_none(ws.store, [task.base])
    else:
        ws.reporter.note(f"{task.base.name} is sensitive, so its text needs --sensitive")
    hits = [
        Hit(page, score / answer.scale, snippet(texts.get(page, ""), query)) for page, score in top
    ]
    if output is None or not wanted:
        return replace(found, hits=hits)
    output.write(_picture(ws, task, answer, wanted[0]))
    return replace(found, hits=hits, picture=str(options.out))


def _of_result(
    ws: Workspace, target: str, query: str, options: SearchOptions
) -> tuple[ProtocolTask, Answer, SearchOutcome]:
    if options.encoder or options.settings or options.text:
        problem = f"{target} is a result, which is searched by its own system"
        raise BadInput(problem, "Leave out --encoder, --set and --text, or name a folder.")
    result = Result.load(Path(target))
    scored = result.scored(options.task, options.index_spec)
    task = asking(scored.read(ws.store, options.copies), query)
    score = scored.score
    about = (scored.task.name, score.counts.pages, result.name, score.index)
    found = SearchOutcome([], query, *about, result.manifest.result_id)
    return task, kinds.ask(ws, scored, task, options.copies), found


def _of_folder(
    ws: Workspace, target: str, query: str, options: SearchOptions
) -> tuple[ProtocolTask, Answer, SearchOutcome]:
    if options.copies:
        raise BadInput(f"--from is for a result, and {target} is none", "Leave it out.")
    spec, *others = index.parse(options.index_spec or "full")
    if others:
        raise BadInput(f"index {options.index_spec!r} is a sweep", f"Name one, such as {spec}.")
    chosen = SystemSpec(
        as_given(options.encoder),
        indexes=[str(spec)],
        set=parse_settings(options.settings),
        text=options.text,
    )
    system = kinds.from_spec(ws.as_typed(), chosen)
    read = _read(ws.fetcher, target, options.task)
    task = asking(ProtocolTask(read, STANDARD, read.pages, []), query)
    ws.fetch(system.required_files())
    forecast.require_room(ws.store, [system.forecast(forecast.Workload([task]))])
    answer = system.ask(task, (), None)
    record = system.describe(()).record
    (name,) = system.indexes
    findings = read.findings + (
        answer.text.findings(answer.text.rows_of(task).pages) if answer.text else []
    )
    found = SearchOutcome([], query, read.name, len(read.pages), record.name, name, None, findings)
    return task, answer, found


def _read(fetcher: Fetcher, target: str, name: str | None) -> Task:
    """Read a benchmark's pages. Any questions beside a folder's documents are left unread."""
    try:
        resolved = resolve.select([Bench(target)], (), fetcher).tasks
    except BadInput as error:
        results = sorted(str(one.parent) for one in Path(target).glob(f"*/{FILE_NAME}"))
        if results:
            raise BadInput(f"{target} is a folder of results", "Name one.", results) from error
        raise
    named = [task for task in resolved if name in (None, task.spec.name)]
    if len(named) != 1:
        problem = f"{target} has no task {name}" if name else f"{target} has several tasks"
        raise BadInput(problem, "Name one with --task.", [task.spec.name for task in resolved])
    resolve.require_retrieval(named)
    if named[0].is_folder and named[0].spec.layout == "documents":
        return unlabelled.read(fetcher, named[0])
    return lock.fetch_tasks(fetcher, named, LockOptions()).tasks[0]


def asking(task: ProtocolTask, text: str) -> ProtocolTask:
    """Return the task with one new query, for which all pages compete.

    The benchmark's own queries, if it has any, still tell BM25 the language.
    """
    queries = [Query("search", text, 0, {})]
    base = replace(task.base, within_document=False, queries=task.base.queries or queries)
    return task._replace(base=base, queries=queries)


def _texts(
    ws: Workspace, task: ProtocolTask, answer: Answer, rows: Sequence[int]
) -> dict[str, str]:
    """Return these pages' text by id: what the system read, or else the benchmark's or the PDF's.

    OCR takes seconds a page, so it is not done for this.
    """
    if answer.text:
        return {
            page: one.text
            for page, one in answer.text.of_pages(
                task, {task.pages[row].id for row in rows}
            ).items()
        }
    hits = task._replace(pages=[task.pages[row] for row in rows])
    stage = TextStage(ws, "auto")
    texts = dict(stage.without_ocr(hits))
    return {hits.pages[row].id: text.text for row, text in texts.items()}


def _picture(ws: Workspace, task: ProtocolTask, answer: Answer, row: int) -> bytes:
    from vdrfreeze.report import picture  # which loads MuPDF

    if answer.trace is None:
        raise BadInput("this system does not say where on a page it matched", "Leave --out out.")
    heat, tokens = answer.trace(row)
    image = explain.page_image(ws, task, row)
    caption = f"{task.pages[row].id}: {heat.name}"
    return picture.draw(task.queries[0].text, [picture.HeatPanel(image, heat, caption)], tokens)


def vocabulary_of(*texts: str) -> terms.ByScript:
    """Return BM25's rules for the main language of each script in these texts."""
    return terms.ByScript({script: own[0] for script, own in detect.by_script(texts).items()})


def snippet(text: str, query: str) -> str:
    """Return a passage on one line. If no term matches, it is the start of the page."""
    vocabulary = vocabulary_of(text, query)
    wanted = set(vocabulary.numbers(query))
    words = WORD.findall(" ".join(text.split()))
    found = [wanted.intersection(vocabulary.numbers(word)) for word in words]

    def end_of(start: int) -> int:
        end = start
        length = 0
        while end < len(words) and (length := length + len(words[end])) <= CHARACTERS:
            end += 1
        return end

    def matched_terms(start: int) -> int:
        return len(set().union(*found[start : end_of(start)]))

    starts = [max(0, place - LEAD) for place, matches in enumerate(found) if matches]
    start = max(starts, key=matched_terms, default=0)
    end = end_of(start)
    before = "... " if start else ""
    after = " ..." if end < len(words) else ""
    return before + "".join(words[start:end]).strip() + after
