"""`judge`: has a model grade the pooled pages that have no grade yet."""

from collections.abc import Iterator
from typing import Literal

from vdrfreeze.benchmarks.layouts import judgments_file
from vdrfreeze.benchmarks.layouts.judgments_file import GRADES
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.ranking import GradeSources
from vdrfreeze.formats.task import Query
from vdrfreeze.models.forecast import Traffic
from vdrfreeze.models.served.chat import Chat, ChatPrompt, digest_of, faults
from vdrfreeze.progress import counted
from vdrfreeze.workflows.labelling import material, pools
from vdrfreeze.workflows.labelling.pools import Pooled, PoolOptions
from vdrfreeze.workspace.workspace import Workspace

MAX_TOKENS = 1024  # which leaves a reasoning model room


class Evidence(Record, frozen=True, forbid_unknown_fields=True):
    """The only reply that counts. No other word of a model reaches the file."""

    evidence: Literal["full", "partial", "none"]


class Judging(Record, frozen=True):
    """What `judge` did for one task, as --json prints it."""

    task: str
    path: str
    prompt: str  # its hash
    pairs: int  # that had no grade
    grades: dict[str, int]  # how many got each
    unjudged: int  # whose reply could not be read
    needs_verdicts_flag: bool  # the file is not in the benchmark's folder
    traffic: Traffic | None = None  # in a dry run


def judge(ws: Workspace, chat: Chat, options: PoolOptions) -> list[Judging]:
    """Grade each task's new pairs, and add them to its file of judgments."""
    tasks = pools.pooled(ws, options)
    for pooled in tasks:
        chat.server.admit(pooled.task)
    return [_judge(ws, chat, pooled) for pooled in tasks]


def _judge(ws: Workspace, chat: Chat, pooled: Pooled) -> Judging:
    task = pooled.task
    pairs = list(_new_pairs(pooled))
    wanted = {page for _, page in pairs}
    has_images = any(page.location for page in task.pages if page.id in wanted)
    pages = material.of_pages(
        ws, task, wanted, has_images and material.reads_pixels(ws, chat, False)
    )
    template = ChatPrompt(material.instruction("judge"), [], MAX_TOKENS, Evidence)
    # The page comes first, and its pairs lie together, so that a server can reuse its work on it.
    pairs.sort(key=lambda pair: pair[1])
    prompts = [
        template._replace(parts=[pages[page] or "(blank)", f"Question: {query.text}"])
        for query, page in pairs
    ]
    digest = digest_of(template)
    is_apart = not task.spec.source.folder or task.spec.layout == "paired"
    about = (task.spec.name, str(pooled.sheet.path), digest, len(pairs))
    if ws.is_dry:
        return Judging(*about, {}, 0, is_apart, chat.traffic(prompts))
    checked = _checked(pooled)
    rows, unread = [], []
    counts = dict.fromkeys(GRADES, 0)
    for (query, page), said in zip(pairs, chat.ask("Judging", prompts), strict=True):
        if reply := said.parsed(Evidence):
            counts[reply.evidence] += 1
            rows.append(
                pooled.row(query.id, page, GRADES[reply.evidence], chat.by, prompt=digest[:23])
            )
        else:
            unread.append(said)
    pooled.sheet.add(rows)
    if reopened := checked - _checked(pooled):
        ws.reporter.warn(
            f"{counted(len(reopened), 'query')} that people had checked got new pages. "
            "Run `label` on the same results, or the correction loses them"
        )
    if unread:
        ws.reporter.warn(f"{counted(len(unread), 'pair')} stay unjudged: {faults(unread)}")
    return Judging(*about, counts, len(unread), is_apart)


def _checked(pooled: Pooled) -> set[str]:
    return {q.id for q in pooled.graded(pooled.entered()) if q.sources and q.sources.is_checked}


def _new_pairs(pooled: Pooled) -> Iterator[tuple[Query, str]]:
    """Yield the pairs with no grade. A drafted question's own page has none until it is judged.

    Where people have graded a query's whole pool, the model grades it too: the correction of its
    grades rests on such queries.
    """
    entered = pooled.entered()
    judged = {(row.query, row.page) for row in entered if judgments_file.is_model(row.by)}
    pool = {page.id for page in pooled.task.pages}
    for query in pooled.graded(entered):
        sources = query.sources or GradeSources()
        pages = pooled.pages[query.id] | dict(sources.by_model)
        is_whole = sources.human.keys() >= pages.keys()
        known = dict(sources.cited) if is_whole else sources.human
        for page in pages:
            if page in pool and page not in known and (query.id, page) not in judged:
                yield query, page
