"""The depths `scores` and `encoder` of BM25, which check its rankings and then its text."""

import platform
from collections.abc import Iterator
from statistics import fmean

from vdrfreeze import version
from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.page_text import PageText
from vdrfreeze.formats.ranking import PoolPage, Ranking
from vdrfreeze.formats.verdict import EncoderSample, TaskSample
from vdrfreeze.reproduce.context import ReproduceContext, TaskCheck
from vdrfreeze.reproduce.encoder import bound, sample, text
from vdrfreeze.reproduce.scores import ranking_mismatches
from vdrfreeze.systems import bm25
from vdrfreeze.verifier.mismatch import compare, require_none
from vdrfreeze.verify_options import sample_size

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
        with context.executor.reporter.stage("Indexing", len(one.task.pages), "page") as advance:
            index = settings.index(one.task.base, text.signed_text(context, one).strings(advance))
        score = one.scores[0]
        found = [
            *compare("bytes", score.bytes, index.size),
            *ranking_mismatches(
                context.result, score, bm25.rank(one.task, index), "the text gives"
            ),
        ]
        problems += [f"{one}: {line}" for line in found]
    if problems and (drift := _drift(context)):
        problem = f"other libraries may cut the text into other terms: {'; '.join(drift)}"
        raise Unavailable(problem, "Verify with the signer's release of vdrfreeze.", problems)
    require_none(NOT_FROM_THE_TEXT, problems)
    return "BM25 over the stored text gives the same sizes and rankings"


def encoder(context: ReproduceContext) -> str:
    """Read the pages' text again, and bound what the pages outside OCR's sample could hide."""
    tasks = []
    checked = {}  # whether it is as signed, by the task and the id of each page that was read
    by_ocr = [0, 0]  # the pages that it read again, and all that need it
    for one in context.checks:
        check = text.TextCheck(context, one)
        ocr_pages = [one.task.pages[row] for row in check.ocr_rows]
        signed = context.result.lines(one.scores[0].digests.rankings, Ranking)
        size = sample_size(context.options.sample)
        chosen = sample.choose(one.task._replace(pages=ocr_pages), [signed], size, context.seed)
        differing = check.read_by_ocr(chosen.pages, chosen.contests)
        unread = {page.id for page in ocr_pages} - chosen.pages
        tasks.append(_bound(context, one, chosen, unread, differing))
        for row, page in enumerate(one.task.pages):
            if page.id not in unread:
                checked[one.signed.name, page.id] = row not in differing
        by_ocr[0] += len({page.id for page in ocr_pages} - unread)
        by_ocr[1] += len({page.id for page in ocr_pages})
    exact = sum(checked.values())
    found = EncoderSample(
        context.options.sample, context.seed, bound.CONFIDENCE, len(checked), exact, tasks
    )
    context.sample = found
    as_signed = f"{exact:,} of {len(checked):,} pages to the bit"
    worst = max(task.max_inflation for task in tasks)
    if by_ocr[0] == by_ocr[1]:
        gain = f"; nDCG@10 is at most {worst:.4f} lower anew" if worst else ""
        return f"every page's text was made again, {as_signed}{gain}"
    escaped = f"nDCG@10 could be inflated by at most {worst:.4f} in any one task"
    read = f"OCR read {by_ocr[0]:,} of its {by_ocr[1]:,} pages again"
    return (
        f"{escaped}, at {found.confidence:.0%} confidence; {read}; {as_signed}; seed {found.seed}"
    )


def _bound(
    context: ReproduceContext,
    one: TaskCheck,
    chosen: sample.Sample,
    unread: set[str],
    differing: dict[int, PageText],
) -> TaskSample:
    """Rank from the text as it was read here, and bound the score. `unread` pages may be false."""
    task = one.task
    score = one.scores[0]
    signed = context.result.lines(score.digests.rankings, Ranking)
    fresh = signed
    if differing:
        stored = enumerate(text.signed_text(context, one))
        texts = (differing.get(row, page).text for row, page in stored)
        index = bm25.recorded_settings(context.manifest.system).index(task.base, texts)
        fresh = bm25.rank(task, index).main
    rows = list(chosen.contests if unread else range(len(signed)))
    context.fresh_rankings[str(one)] = {row: fresh[row] for row in rows}

    read = {page.id for page in task.pages} - unread
    worst = {row: bound.worst_ranking(fresh[row], read, 0 if unread else None) for row in rows}
    risk = (1 - bound.CONFIDENCE) / 2  # half for the sample of pages, and half for that of queries
    random = len(chosen.random_pages)
    hidden = bound.max_unseen(0, random, random + len(unread), risk)
    return TaskSample(
        task=one.signed.name,
        index=score.index,
        protocol=score.protocol,
        queries=(len(rows), len(signed)),
        pages=(len(read), len(read) + len(unread)),
        signed=fmean(bound.ndcg(task, row, signed[row].pages) for row in rows),
        fresh=fmean(bound.ndcg(task, row, fresh[row].pages) for row in rows),
        max_inflation=bound.max_inflation(task, signed, worst, hidden, risk),
        max_inflation_if_pages_true=bound.max_inflation(task, signed, worst, 0, risk),
    )


def _extras(context: ReproduceContext, one: TaskCheck) -> Iterator[str]:
    """Yield whatever a task's scores claim that BM25 does not have."""
    yield from compare(f"{one}: indexes", [score.index for score in one.scores], [bm25.LABEL])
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


def _drift(context: ReproduceContext) -> list[str]:
    """Return a line for each library that decides the terms, and is not the signer's here."""
    theirs = context.manifest.run.versions
    ours = version.installed("pystemmer")
    # Python brings the tables of Unicode, which change with its minor version.
    if theirs.get("python", "").split(".")[:2] != list(platform.python_version_tuple()[:2]):
        ours["python"] = platform.python_version()
    return [f"{n} {theirs.get(n)} there, {v} here" for n, v in ours.items() if theirs.get(n) != v]
