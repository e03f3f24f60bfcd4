"""Builds the sections of a report from results and their verification."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from vdrfreeze.formats.manifest import Check, Manifest
from vdrfreeze.metrics import derived, uncertainty
from vdrfreeze.metrics.derived import GIB_PER_MILLION
from vdrfreeze.progress import counted
from vdrfreeze.report import comparison, plot
from vdrfreeze.report.document import Block, Heading, Paragraph, Table
from vdrfreeze.report.outcomes import Scored

METRIC = "ndcg@10"
OTHER_METRICS = ("ndcg@5", "recall@10", "mrr@10")
MAX_UNFOLDED_ROWS = 25
MAX_FALLEN_QUERIES = 200  # listed for each index
DAMAGE_KEY = (
    "Of the queries with a relevant page in full's top 3: those that stayed there, and those that "
    "fell outside the top 10."
)


class Subject(NamedTuple):
    """Holds all that a report shows about one result."""

    label: str
    manifest: Manifest
    levels: list[Check]  # how each depth of verification went
    signers: list[str]  # the trusted ones
    scored: list[Scored]
    texts: Mapping[tuple[str, str], str]  # by task and query; empty unless content was asked for


def trade_offs(subjects: Sequence[Subject]) -> Iterator[Block]:
    """Yield plots of quality against index size, each with a table of its points.

    Only runs on the same data, under the same protocol, share a plot. A run that has no size,
    such as an imported one, is left out.
    """
    groups: dict[tuple[object, str], list[tuple[list[Scored], plot.Point]]] = {}
    for subject in subjects:
        for (index, protocol), runs in _by_setting(subject).items():
            scores = [run.score for run in runs]
            data = tuple((score.digests.judgments, score.counts.pages) for score in scores)
            members = groups.setdefault((data, protocol), [])
            pages = sum(score.counts.pages for score in scores)
            bytes_per_page = sum(score.bytes or 0 for score in scores) / pages
            if bytes_per_page:
                label = f"{subject.label}, {index}" if len(subjects) > 1 else index
                quality = fmean(score.metrics[METRIC] for score in scores)
                members.append((runs, plot.Point(label, bytes_per_page * GIB_PER_MILLION, quality)))

    for (_, protocol), members in groups.items():
        if not members:
            continue
        runs, _ = members[0]
        points = [point for _, point in members]
        name = runs[0].task.name if len(runs) == 1 else f"the plain mean of {len(runs)} tasks"
        yield Heading(f"Quality against size: {name}, {protocol}")
        yield plot.draw(points)
        yield _points_table(points)


def verification_summary(subject: Subject) -> Paragraph:
    """Say how deeply a result was verified, or give the first problem that stopped that."""
    for level in subject.levels:
        if level.problems:
            reason = f"{level.name}: {level.problems[0]}"
            return Paragraph(f"{subject.label}: not verified. {reason}.", "bad")
    passed = [level.name for level in subject.levels if level.status == "passed"]
    return Paragraph(f"{subject.label}: verified to the depth {passed[-1]}.", "good")


def result_sections(subject: Subject, seed: int) -> Iterator[Block]:
    """Yield one result's chapter, without any empty section. `seed` is for the bootstrap."""
    yield Heading(subject.label)
    sections = {
        "Metrics": _metrics(subject, seed),
        "Compression damage": _damage(subject),
        "Simulated scenes": _robustness(subject.manifest),
        "Counts": _counts(subject.manifest),
        "Findings": _findings(subject.manifest),
        "Verification": _verification(subject),
        "Provenance": _provenance(subject),
    }
    for title, section in sections.items():
        blocks = list(section)
        if blocks:
            yield Heading(title, 3)
            yield from blocks


def _points_table(points: Sequence[plot.Point]) -> Table:
    """List a plot's points under the numbers that the plot gives them."""
    rows = []
    for number, point in enumerate(points, 1):
        on_front = "yes" if plot.is_on_front(point, points) else ""
        quality = f"{point.quality:.4f}"
        rows.append([str(number), point.label, quality, f"{point.size:,.2f}", on_front])
    return Table([">", "index", ">nDCG@10", ">GiB per million", "Pareto front"], rows)


def _compact_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    """Build a table that is folded if long, and has no task or protocol column of just one value.

    A lone task or protocol is named elsewhere, and would push the figures off a phone's screen.
    """
    columns = [
        column
        for column, header in enumerate(headers)
        if header not in ("task", "protocol") or len({row[column] for row in rows}) > 1
    ]
    return Table(
        headers=[headers[column] for column in columns],
        rows=[[row[column] for column in columns] for row in rows],
        folded=f"{len(rows):,} rows" if len(rows) > MAX_UNFOLDED_ROWS else "",
    )


def _by_setting(subject: Subject) -> dict[tuple[str, str], list[Scored]]:
    """Group a result's scores by index and protocol, leaving out the variants of tasks."""
    runs = defaultdict(list)
    for scored in subject.scored:
        if not scored.task.variant:
            runs[scored.score.index, scored.score.protocol].append(scored)
    return runs


def _metrics(subject: Subject, seed: int) -> Iterator[Block]:
    """Yield the means over tasks, and then each task's metrics with a bootstrap interval."""
    first_headers = ["task", "index", "protocol", ">nDCG@10"]
    other_headers = [">nDCG@5", ">recall@10", ">MRR@10"]

    mean_rows = []
    for name, summary in subject.manifest.summary.items():
        for mean in summary.results:
            figures = [f"{mean.metrics[metric]:.4f}" for metric in (METRIC, *OTHER_METRICS)]
            mean_rows.append([f"mean of {name}", mean.index, mean.protocol, *figures])
    if mean_rows:
        yield Table([*first_headers, *other_headers], mean_rows)

    task_rows = []
    for task, score, queries in subject.scored:
        values = np.array([outcome.metrics[METRIC] for outcome in queries.values()])
        low, high = uncertainty.interval([values], seed)
        figures = [f"{score.metrics[METRIC]:.4f}", f"{low:.3f} to {high:.3f}"]
        figures += [f"{score.metrics[metric]:.4f}" for metric in OTHER_METRICS]
        task_rows.append([task.name, score.index, score.protocol, *figures])
    yield _compact_table([*first_headers, ">95% interval", *other_headers], task_rows)
    yield Paragraph(f"Intervals are bootstraps over queries, with seed {seed}.", "quiet")


def _damage(subject: Subject) -> Iterator[Block]:
    """Yield what each compressed index loses against `full`, under the result's first protocol."""
    runs = _by_setting(subject)
    first_protocol = subject.scored[0].score.protocol
    full = runs.get(("full", first_protocol))
    if not full:
        return
    count_rows = []
    domain_rows = []
    fallen_rows = []
    for (index, protocol), compressed in runs.items():
        if index == "full" or protocol != first_protocol:
            continue
        damage = comparison.damage(comparison.paired(full, compressed), METRIC)
        counts = (damage.queries, damage.in_top_3, damage.stayed_in_top_3, len(damage.fell))
        count_rows.append([index, *(f"{count:,}" for count in counts)])
        for domain, loss in damage.loss_by_domain.items():
            domain_rows.append([index, domain, f"{loss:+.4f}"])
        for move in damage.fell[:MAX_FALLEN_QUERIES]:
            query = subject.texts.get((move.task, move.query), move.query)
            ranks = [str(move.rank_a), str(move.rank_b or "over 100")]
            fallen_rows.append([index, move.task, query, *ranks])
    if count_rows:
        yield Paragraph(DAMAGE_KEY, "quiet")
        yield _compact_table(["index", ">queries", ">in top 3", ">stayed", ">fell"], count_rows)
        yield Table(["index", "domain", ">nDCG@10 lost"], domain_rows, "The loss by domain")
    if fallen_rows:
        title = f"The queries that fell, at most {MAX_FALLEN_QUERIES} for each index"
        yield Table(["index", "task", "query", ">rank in full", ">rank"], fallen_rows, title)


def _robustness(manifest: Manifest) -> Iterator[Block]:
    """Yield what each simulated scene loses against the original pages."""
    rows = [
        [scene.task, scene.variant, scene.index, scene.protocol, f"{scene.loss:+.4f}"]
        for scene in derived.robustness(manifest)
    ]
    if rows:
        yield _compact_table(["task", "scene", "index", "protocol", ">nDCG@10 lost"], rows)


def _counts(manifest: Manifest) -> Iterator[Block]:
    """Yield each task's own counts of queries, pages and qrels, beside the published ones."""
    rows = []
    for task in manifest.tasks:
        official = task.counts.official
        sources = [
            ("this copy", task.counts.local),
            (f"official: {official.source if official else 'none given'}", official),
            *((reported.source, reported) for reported in task.counts.reported),
        ]
        for source, counts in sources:
            numbers = [getattr(counts, field, None) for field in ("queries", "pages", "qrels")]
            cells = ["-" if number is None else f"{number:,}" for number in numbers]
            rows.append([task.name, source, *cells])
    yield _compact_table(["task", "counted by", ">queries", ">pages", ">qrels"], rows)


def _findings(manifest: Manifest) -> Iterator[Block]:
    """Yield the findings about each task's data, and then each distinct note about an index."""
    rows = [
        [task.name, finding.message, f"{finding.count:,}"]
        for task in manifest.tasks
        for finding in task.findings
    ]
    if rows:
        yield _compact_table(["task", "finding", ">count"], rows)
    notes = [
        f"{score.index}: {note}."
        for task in manifest.tasks
        for score in task.results
        for note in score.notes
    ]
    yield from map(Paragraph, dict.fromkeys(notes))


def _verification(subject: Subject) -> Iterator[Block]:
    """Yield the outcome of each depth of verification, with up to five of its problems."""
    rows = [
        [level.name, level.status, "; ".join(level.problems[:5]) or level.detail]
        for level in subject.levels
    ]
    yield Table(["depth", "state", ""], rows)
    yield Paragraph(
        "This page is not signed. To be sure, run vdrfreeze verify on the result.", "quiet"
    )


def _provenance(subject: Subject) -> Iterator[Block]:
    """Yield a paragraph for each known fact about how the result was made."""
    manifest = subject.manifest
    system = manifest.system
    run = manifest.run
    renders = [task.render for task in manifest.tasks if task.render]
    sources = [task.spec.source for task in manifest.tasks if task.spec.source.hub]
    facts = {
        "Tasks": ", ".join(task.name for task in manifest.tasks),
        "Protocols": ", ".join(dict.fromkeys(scored.score.protocol for scored in subject.scored)),
        "Result id": manifest.result_id,
        "Trusted signers": ", ".join(subject.signers) or "none",
        "Encoder": f"{system.name} ({system.kind}) {system.id or ''}",
        "Data": "; ".join(sorted({f"{source.hub} at {source.revision}" for source in sources})),
        "Rendering": "; ".join(sorted({f"{each.dpi} dpi, {each.box} box" for each in renders})),
        "Run": ", ".join(filter(None, (run.time, run.platform, run.provider, run.kernel))),
        "Tried on this test set by the signer's store": "; ".join(
            f"{name}: {counted(seen.encoders, 'encoder')}, {counted(seen.settings, 'setting')}"
            for name, seen in run.history.items()
        ),
        "Variants": "; ".join(
            f"{task.name}: {key} {value}"
            for task in manifest.tasks
            for key, value in task.change.items()
            if value and key not in ("queries", "conditions")
        ),
        "Versions": ", ".join(map(" ".join, run.versions.items())),
    }
    yield from (Paragraph(f"{name}: {value}") for name, value in facts.items() if value)
