"""`questions`: has a model draft questions for a folder of documents.

A page is summarised, a question is written from the summary alone, and the question is checked
with no page at all. No retriever has a say, or the test would be built around it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import chain, islice, product, zip_longest
from math import inf
from pathlib import Path
from random import Random
from typing import NamedTuple

from vdrfreeze import canonical, digests
from vdrfreeze.benchmarks import resolve, unlabelled
from vdrfreeze.benchmarks.layouts import contents, locate, query_list
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.benchmark import Bench
from vdrfreeze.formats.task import Page, Task
from vdrfreeze.languages import detect
from vdrfreeze.models.forecast import Traffic
from vdrfreeze.models.served.chat import Chat, ChatPrompt, Parsed, Said, digest_of, faults
from vdrfreeze.progress import counted
from vdrfreeze.workflows.labelling import material
from vdrfreeze.workflows.labelling.sheet import Cells, OwnSheet
from vdrfreeze.workflows.search import vocabulary_of
from vdrfreeze.workspace.sources import folders
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.workspace import Workspace

NAME = "questions.csv"
COLUMNS = (
    "id",
    "query",
    "document",
    "pages",
    "content_type",
    "copied_words",
    "drafted_by",
    "drafting_prompt",
)
CONTENTS = ("figure", "table", "text")  # the rarest first
FORMS = (
    "a question about one fact",
    "a question about a number or a date",
    "a few keywords",
    "a question that compares two things",
    "a question that asks how or why",
    "a request for a list",
)
MAX_TOKENS = 1024
ATTEMPTS = 3  # for each question that is wanted
EXAMPLES = 5  # of --like, in one prompt
REPEAT = 0.8  # the share of their terms that two questions have in common, if they are one
# The share of a question's terms that are on its page is below this.
COPIED = {"few": 0.5, "some": 0.8, "most": inf}
POINTING = re.compile(
    r"\b(this|above|below|given|provided) (page|document|table|figure|chart|image|slide|text)\b"
    r"|\b(page|table|figure|chart|image|text) (above|below)"
    r"|\b(in|on|to) the (page|table|figure|image|summary|notes)\b(?! of)",
    re.IGNORECASE,
)


class PageNotes(Record, frozen=True):
    """A model's summary of a page."""

    language: str
    text: str
    table: str
    figure: str


class Draft(Record, frozen=True):
    """A model's question."""

    question: str
    answer: str


class Standalone(Record, frozen=True):
    """A model's check of a question."""

    stands_alone: bool


class Idea(NamedTuple):
    """What one question is to be written from."""

    page: Page
    content: str
    prompt: ChatPrompt


class QuestionOptions(NamedTuple):
    """What to draft. The fields mirror the flags."""

    bench: Bench
    wanted: int = 100
    like: Path | None = None
    out: Path | None = None
    seed: int = 0


class Drafted(Record, frozen=True):
    """What `questions` did, as --json prints it."""

    path: str
    questions: int  # in the file
    added: int
    dropped: dict[str, int]  # by the reason
    prompt: str  # the hash of all three
    traffic: Traffic | None = None  # in a dry run


def draft(ws: Workspace, chat: Chat, options: QuestionOptions) -> Drafted:
    """Add questions to the folder's file until it has enough, or the attempts are spent."""
    task = _documents(ws, options.bench)
    chat.server.admit(task)
    sheet = _sheet(ws, task, options)
    written = sheet.rows()
    earlier = [row["query"] for row in written]
    # The store remembers all that the file has had, so that a deleted question does not return.
    key = CacheKeys("folder", "drafted").key(str(sheet.path.resolve()))
    ever = [*earlier, *(ws.store.cache.get_one(key, list[str]) or [] if earlier else ())]
    writer = _Writer(ws, chat, task, options, ever)
    wanted = options.wanted - len(earlier)
    used = Counter((row["document"], row["pages"]) for row in written)
    turns = islice(_spread(task.pages, options.seed), len(earlier) + ATTEMPTS * options.wanted)
    pages = (turn for turn in turns if used[_cited(task, turn[1])] <= turn[0])
    if ws.is_dry:
        traffic = writer.traffic(list(pages) if wanted > 0 else [])
        return Drafted(str(sheet.path), len(earlier), 0, {}, writer.digest, traffic)
    added = 0
    while added < wanted and (batch := list(islice(pages, wanted - added))):
        rows = writer.write(batch)
        sheet.add(rows)
        added += len(rows)
        ever = list(dict.fromkeys([*ever, *(row["query"] for row in rows)]))
        ws.store.cache.put({key: ever})
    if writer.unread:
        ws.reporter.warn(
            f"{counted(len(writer.unread), 'reply')} could not be read: {faults(writer.unread)}"
        )
    if not added and not earlier:
        reasons = [f"{reason}: {count:,}" for reason, count in writer.dropped.items()]
        raise CheckFailed(f"{chat.name} wrote no usable question", "Try a larger model.", reasons)
    return Drafted(
        str(sheet.path), len(earlier) + added, added, dict(writer.dropped), writer.digest
    )


class _Writer:
    """Turns pages into questions, and counts those that it drops."""

    def __init__(
        self, ws: Workspace, chat: Chat, task: Task, options: QuestionOptions, earlier: list[str]
    ) -> None:
        self._ws = ws
        self._chat = chat
        self._task = task
        self._seed = options.seed
        self._examples = _examples(options.like) if options.like else []
        self._questions = [*earlier, *self._examples]
        self._contents: Counter[str] = Counter()
        self._summarise = ChatPrompt(material.instruction("summarise"), [], MAX_TOKENS, PageNotes)
        self._write = ChatPrompt(material.instruction("write"), [], MAX_TOKENS, Draft)
        self._check = ChatPrompt(material.instruction("check"), [], MAX_TOKENS, Standalone)
        self.digest = digest_of(self._summarise, self._write, self._check)
        self.dropped: Counter[str] = Counter()
        self.unread: list[Said] = []

    def traffic(self, turns: Sequence[tuple[int, Page]]) -> Traffic:
        """Say what would be sent at most, if every attempt were needed."""
        later = (self._write, self._check)
        guessed = [
            one._replace(parts=[f"{n}" + " word" * 60]) for one in later for n in range(len(turns))
        ]
        return self._chat.traffic([*self._summaries([page for _, page in turns]), *guessed])

    def write(self, turns: Sequence[tuple[int, Page]]) -> list[Cells]:
        """Try once for each page, and return the rows of the questions that are kept."""
        pages = [page for _, page in turns]
        notes = self._ask("Summarising", self._summaries(pages), PageNotes)
        texts = dict.fromkeys((page.id for page in pages), "")
        with suppress(BadInput):  # which leaves it unknown how much a question copies
            texts = material.texts(
                self._ws, self._task, list({page.id: page for page in pages}.values())
            )
        ideas = [
            idea
            for (turn, page), own in zip(turns, notes, strict=True)
            if own and (idea := self._idea(turn, page, own, texts[page.id]))
        ]
        drafts = self._ask("Writing", [idea.prompt for idea in ideas], Draft)
        sound = [
            (idea, " ".join(one.question.split()))
            for idea, one in zip(ideas, drafts, strict=True)
            if one and self._passes(one, texts[idea.page.id])
        ]
        prompts = [self._check._replace(parts=[question]) for _, question in sound]
        rows = []
        for (idea, question), check in zip(
            sound, self._ask("Checking", prompts, Standalone), strict=True
        ):
            if check and check.stands_alone:
                rows.append(self._row(idea, question, texts[idea.page.id]))
            elif check:
                self.dropped["needs its page to make sense"] += 1
        return rows

    @cached_property
    def _reads_pixels(self) -> bool:
        return material.reads_pixels(self._ws, self._chat, may_fall_back=True)

    def _summaries(self, pages: Sequence[Page]) -> list[ChatPrompt]:
        if not pages:
            return []
        contents = material.of_pages(
            self._ws, self._task, {p.id for p in pages}, self._reads_pixels
        )
        return [self._summarise._replace(parts=[contents[page.id] or "(blank)"]) for page in pages]

    def _ask(
        self, title: str, prompts: Sequence[ChatPrompt], form: type[Parsed]
    ) -> list[Parsed | None]:
        replies = self._chat.ask(title, prompts)
        parsed = [said.parsed(form) for said in replies]
        self.unread += [said for said, one in zip(replies, parsed, strict=True) if one is None]
        self.dropped.update("the reply cannot be read" for one in parsed if one is None)
        return parsed

    def _idea(self, turn: int, page: Page, notes: PageNotes, text: str) -> Idea | None:
        """Choose the page's kind of content that has been asked about least, and a form."""
        present = [content for content in CONTENTS if getattr(notes, content).strip()]
        if not present:
            self.dropped["the page has nothing to ask about"] += 1
            return None
        content = min(present, key=self._contents.__getitem__)
        self._contents[content] += 1
        random = Random(canonical.digest([self._seed, page.id]))
        form = FORMS[(random.randrange(len(FORMS)) + turn) % len(FORMS)]
        found = detect.of_text(text)
        language = found if found not in (None, "other") else notes.language
        lines = [f"Language: {language}", f"Notes: {getattr(notes, content)}"]
        if self._examples:
            examples = Random(f"{random.random()} {turn}").sample(
                self._examples, min(EXAMPLES, len(self._examples))
            )
            lines += ["Form: that of these examples", *examples]
        else:
            lines.append(f"Form: {form}")
        return Idea(page, content, self._write._replace(parts=["\n".join(lines)]))

    def _passes(self, draft: Draft, text: str) -> bool:
        """Say whether a question has none of the faults that need no model to see."""
        question = draft.question
        terms = _terms(question)
        answer = _terms(draft.answer)
        faults = {
            "is empty or endless": not terms or len(question) > 500,
            "needs its page to make sense": POINTING.search(question),
            "holds its own answer": answer and answer <= terms and " or " not in question,
            "repeats another": any(
                len(terms & other) >= REPEAT * len(terms | other)
                for other in map(_terms, self._questions)
            ),
            "is in another script than its page": len(text) > 200
            and _main_script(text) not in detect.by_script([question]),
        }
        fault = next((name for name, applies in faults.items() if applies), None)
        if fault:
            self.dropped[fault] += 1
        else:
            self._questions.append(question)
        return not fault

    def _row(self, idea: Idea, question: str, text: str) -> Cells:
        terms = _terms(question, text)
        share = len(terms & _terms(text, text)) / max(1, len(terms))
        copied = (
            next(name for name, below in COPIED.items() if share < below) if text else "unknown"
        )
        name = f"q-{digests.of_bytes(question.encode())[:10]}"
        cells = (name, question, *_cited(self._task, idea.page), idea.content, copied)
        return dict(zip(COLUMNS, (*cells, self._chat.by, self.digest[:23]), strict=True))


def _documents(ws: Workspace, bench: Bench) -> Task:
    """Read a folder's pages. Raises BadInput for a public benchmark, whose data is frozen."""
    folder = Path(bench.name).expanduser()
    if not folder.is_dir() and not resolve.is_hub_dataset(bench.name):
        resolve.select([bench], ())  # which says so if there is no such thing
    named = resolve.select([bench._replace(name=f"{folder}/")], ()).tasks if folder.is_dir() else []
    if not named or any(one.spec.source.folder is None for one in named):
        problem = f"{bench.name} is a frozen benchmark, whose test data may not seed new queries"
        raise BadInput(problem, "Give a folder of your own documents.")
    if len(named) > 1 or named[0].spec.layout != "documents":
        raise BadInput(f"{folder} is not one folder of PDFs or images", "Give such a folder.")
    return unlabelled.read(ws.fetcher, named[0])


def _sheet(ws: Workspace, task: Task, options: QuestionOptions) -> OwnSheet:
    """Return the file to add to. Raises BadInput if that would change or hide the user's own."""
    folder = Path(options.bench.name).expanduser()
    sheet = OwnSheet(ws.store, options.out or folder / NAME, {name: [name] for name in COLUMNS})
    theirs = [sheet.path] if sheet.exists else []
    if not options.out and not theirs:
        paths = list(folders.listing(task.spec.source, folder).entries)
        with suppress(BadInput):
            found = locate.files_for("questions", task.spec, paths, str)
            theirs = [
                folder / one
                for one in contents.fitting("questions", task.spec, found)
                or locate.matching("{questions,question,queries}.*", found)
            ]
        theirs = [path for path in theirs if not (options.like and path.samefile(options.like))]
    is_ours = sheet.exists and b"drafted_by" in sheet.path.read_bytes().partition(b"\n")[0]
    if theirs and not is_ours:
        advice = "Nothing was written. Give --out another file, and copy the rows that you want."
        raise BadInput(f"{theirs[0]} holds your own questions", advice)
    return sheet


def _examples(path: Path) -> list[str]:
    if not path.is_file():
        raise Unavailable(f"there is no file {path}", "Check the path after --like.")
    queries = query_list.texts_in(path)
    if not queries:
        raise BadInput(f"{path} has no query", "Write one on each line.")
    return queries


def _spread(pages: Sequence[Page], seed: int) -> Iterator[tuple[int, Page]]:
    """Yield all pages, one of each document in turn, and again for each further form."""
    by_document = defaultdict(list)
    for page in sorted(pages, key=lambda page: canonical.digest([seed, page.id])):
        by_document[page.document].append(page)
    in_turn = list(filter(None, chain.from_iterable(zip_longest(*by_document.values()))))
    return product(range(len(FORMS)), in_turn)


def _cited(task: Task, page: Page) -> tuple[str, str]:
    first = 1 if task.spec.first_page is None else task.spec.first_page
    number = page.id.rpartition("#page=")[2] if page.id != page.document else "1"
    return page.document or "", str(first + int(number) - 1)


def _main_script(text: str) -> str:
    return max(detect.split(text).items(), key=lambda one: len(one[1]), default=("", ""))[0]


@lru_cache(4096)
def _terms(text: str, telling_language: str = "") -> frozenset[str]:
    """Return a text's terms as BM25 has them."""
    vocabulary = vocabulary_of(telling_language or text)
    return frozenset(filter(None, map(vocabulary.term, vocabulary.tokens(text))))
