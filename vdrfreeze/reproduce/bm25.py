"""The depths `scores` and `encoder` of BM25, which check its rankings and then its text."""

import platform
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from vdrfreeze import version
from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.page_text import PageText
from vdrfreeze.formats.ranking import PoolPage
from vdrfreeze.reproduce import drift
from vdrfreeze.reproduce.context import ReproduceContext, TaskCheck
from vdrfreeze.reproduce.encoder import bound, sample, text
from vdrfreeze.reproduce.scores import ranking_mismatches
from vdrfreeze.systems import bm25
from vdrfreeze.systems.base import FULL
from vdrfreeze.verifier.mismatch import compare, require_none
from vdrfreeze.verifier.policy.found import Sizes

NOT_FROM_THE_TEXT = "the rankings do not follow from the stored text"


def scores(context: ReproduceContext) -> str:
    """Index each task's stored text, and search it again."""
    system = context.manifest.system
    settings = bm25.recorded_settings(system)
    require_none("it is not our BM25", compare("its id", system.id, settings.record().id))
    text.require_counts(context)
    require_none(
        NOT_FROM_THE_TEXT, (line for one in context.checks for line in _extras(context, one))
    )
    problems = []
    for one in context.checks:
        score = one.scores[0]
        signed = text.signed_text(context, one)
        searched = partial(signed.searched, context.ws.reporter)
        index = settings.index(
            one.task.base, settings.signed_languages(score), searched, signed.documents
        )
        found = [
            *compare("bytes", score.bytes, index.size),
            *ranking_mismatches(
                context.result, score, bm25.rank(one.task, index), "the text gives"
            ),
        ]
        problems += [f"{one}: {line}" for line in found]
    if problems and (libraries := _drift(context)):
        problem = f"other libraries may cut the text into other terms: {libraries}"
        raise Unavailable(problem, drift.ADVICE, problems)
    require_none(NOT_FROM_THE_TEXT, problems)
    return "BM25 over the stored text gives the same sizes and rankings"


def encoder(context: ReproduceContext) -> str:
    """Read every page's text again, and rank from that.

    A sample would prove nothing, since each page's terms move the weights of all others.
    """
    tasks = []
    is_exact: dict[tuple[str, str], bool] = {}  # by the task and the id of each page
    for one in context.checks:
        check = text.TextCheck(context, one)
        if check.ocr_rows:
            context.note_every_page(one, "BM25")
        score = one.scores[0]
        fresh = context.signed_rankings(score)
        pages = one.task.pages
        differing = check.read_by_ocr(
            {p.id for p in pages}, sample.contests(one.task, [fresh.main])
        )
        excess = Sizes()
        if differing:
            settings = bm25.recorded_settings(context.manifest.system)
            searched = partial(_as_read, check.signed, differing)
            index = settings.index(one.task.base, settings.signed_languages(score), searched)
            fresh = bm25.rank(one.task, index)
            excess = Sizes(index.size - (score.bytes or 0))
            check.require_small_gain(bound.gains(context, one, score, fresh), differing)
        tasks.append(bound.record(context, one, score, fresh, excess))
        is_exact |= {(one.signed.name, p.id): row not in differing for row, p in enumerate(pages)}
    return bound.conclude(context, tasks, len(is_exact), sum(is_exact.values()))


def _as_read(signed: Iterable[PageText], differing: Mapping[int, PageText]) -> Iterator[str]:
    return (differing.get(row, page).searched for row, page in enumerate(signed))


def _extras(context: ReproduceContext, one: TaskCheck) -> Iterator[str]:
    """Yield whatever a task's scores claim that BM25 does not have."""
    yield from compare(f"{one}: indexes", [score.index for score in one.scores], [FULL])
    score = one.scores[0]
    pool = context.result.lines(score.digests.pool, PoolPage)
    claims = [
        score.vectors,
        score.full_bytes,
        score.digests.query_vectors,
        score.digests.index_vectors,
    ]
    if any(claim is not None for claim in claims) or any(page.vectors for page in pool):
        yield f"{one}: it names vectors, and BM25 has none"


def _drift(context: ReproduceContext) -> str:
    """Name each library that decides the terms, and is not the signer's here."""
    theirs = context.manifest.run.versions
    ours = version.installed("pystemmer")
    # Python brings the tables of Unicode, which change with its minor version.
    if theirs.get("python", "").split(".")[:2] != list(platform.python_version_tuple()[:2]):
        ours["python"] = platform.python_version()
    return drift.between(context.manifest, ours)
