"""The sections of a report."""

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
FOLD_ABOVE = 25  # rows
MAX_LISTED = 200
DAMAGE_KEY = (
    "Of the queries with a relevant page in full's top 3: those that stayed there, and those that "
    "fell outside the top 10."
)


class Subject(NamedTuple):
    """One result."""

    label: str
    claims: Manifest
    levels: list[Check]
    signers: list[str]
    scored: list[Scored]
    texts: Mapping[tuple[str, str], str]  # by task and query; empty unless content was asked for


def trade_offs(subjects: Sequence[Subject]) -> Iterator[Block]:
    """Only runs on the same data, under the same protocol, share a plot."""
    groups: dict[tuple[object, str], list[tuple[list[Scored], plot.Point]]] = defaultdict(list)
    for subject in subjects:
        for (index, protocol), runs in _by_setting(subject).items():
            data = tuple((s.score.digests.judgments, s.score.counts.pages) for s in runs)
            size = sum(s.score.bytes or 0 for s in runs) / sum(s.score.counts.pages for s in runs)
            label = f"{subject.label}, {index}" if len(subjects) > 1 else index
            point = plot.Point(
                label, size * GIB_PER_MILLION, fmean(s.score.metrics[METRIC] for s in runs)
            )
            groups[data, protocol] += [(runs, point)] if size else []
    for (_, protocol), members in groups.items():
        if points := [point for _, point in members]:
            runs = members[0][0]
            name = runs[0].task.name if len(runs) == 1 else f"the plain mean of {len(runs)} tasks"
            yield Heading(f"Quality against size: {name}, {protocol}")
            yield plot.draw(points)
            rows = [
                [
                    str(n),
                    p.label,
                    f"{p.quality:.4f}",
                    f"{p.size:,.2f}",
                    "yes" * plot.on_front(p, points),
                ]
                for n, p in enumerate(points, 1)
            ]
            yield Table([">", "index", ">nDCG@10", ">GiB per million", "Pareto front"], rows)


def state(subject: Subject) -> Paragraph:
    passed = [level.name for level in subject.levels if level.status == "passed"]
    if stops := [level for level in subject.levels if level.problems]:
        return Paragraph(
            f"{subject.label}: not verified. {stops[0].name}: {stops[0].problems[0]}.", "bad"
        )
    return Paragraph(f"{subject.label}: verified to the depth {passed[-1]}.", "good")


def of_result(subject: Subject, seed: int) -> Iterator[Block]:
    yield Heading(subject.label)
    for title, blocks in (
        ("Metrics", _metrics(subject, seed)),
        ("Compression damage", _damage(subject)),
        ("Simulated scenes", _robustness(subject.claims)),
        ("Counts", _counts(subject.claims)),
        ("Findings", _findings(subject.claims)),
        ("Verification", _verification(subject)),
        ("Provenance", _provenance(subject)),
    ):
        if content := list(blocks):
            yield from (Heading(title, 3), *content)


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    """A lone task or protocol is named elsewhere, and would push the figures off a phone."""
    kept = [
        place
        for place, header in enumerate(headers)
        if header not in ("task", "protocol") or len({row[place] for row in rows}) > 1
    ]
    folded = f"{len(rows):,} rows" if len(rows) > FOLD_ABOVE else ""
    return Table([headers[n] for n in kept], [[row[n] for n in kept] for row in rows], folded)


def _by_setting(subject: Subject) -> dict[tuple[str, str], list[Scored]]:
    runs = defaultdict(list)
    for scored in subject.scored:
        if not scored.task.variant:
            runs[scored.score.index, scored.score.protocol].append(scored)
    return runs


def _metrics(subject: Subject, seed: int) -> Iterator[Block]:
    others = ("ndcg@5", "recall@10", "mrr@10")
    means = [
        [
            f"mean of {name}",
            s.index,
            s.protocol,
            *(f"{s.metrics[m]:.4f}" for m in (METRIC, *others)),
        ]
        for name, mean in subject.claims.summary.items()
        for s in mean.results
    ]
    rows = []
    for task, score, queries in subject.scored:
        low, high = uncertainty.interval(
            [np.array([q.metrics[METRIC] for q in queries.values()])], seed
        )
        figures = [f"{score.metrics[METRIC]:.4f}", f"{low:.3f} to {high:.3f}"]
        figures += [f"{score.metrics[metric]:.4f}" for metric in others]
        rows.append([task.name, score.index, score.protocol, *figures])
    names, rest = ["task", "index", "protocol", ">nDCG@10"], [">nDCG@5", ">recall@10", ">MRR@10"]
    yield from [Table([*names, *rest], means)] if means else []
    yield _table([*names, ">95% interval", *rest], rows)
    yield Paragraph(f"Intervals are bootstraps over queries, with seed {seed}.", "quiet")


def _damage(subject: Subject) -> Iterator[Block]:
    runs, counts, domains, fallen = _by_setting(subject), [], [], []
    protocol = subject.scored[0].score.protocol
    full = runs.get(("full", protocol), [])
    for (index, name), scored in runs.items():
        if full and index != "full" and name == protocol:
            found = comparison.damage(comparison.paired(full, scored), METRIC)
            numbers = found.queries, found.in_top_3, found.stayed_in_top_3, len(found.fell)
            counts.append([index, *(f"{n:,}" for n in numbers)])
            domains += [
                [index, domain, f"{loss:+.4f}"] for domain, loss in found.loss_by_domain.items()
            ]
            fallen += [
                [
                    index,
                    m.task,
                    subject.texts.get((m.task, m.query), m.query),
                    str(m.rank_a),
                    str(m.rank_b or "over 100"),
                ]
                for m in found.fell[:MAX_LISTED]
            ]
    if counts:
        yield Paragraph(DAMAGE_KEY, "quiet")
        yield _table(["index", ">queries", ">in top 3", ">stayed", ">fell"], counts)
        yield Table(["index", "domain", ">nDCG@10 lost"], domains, "The loss by domain")
    if fallen:
        title = f"The queries that fell, at most {MAX_LISTED} for each index"
        yield Table(["index", "task", "query", ">rank in full", ">rank"], fallen, title)


def _robustness(claims: Manifest) -> Iterator[Block]:
    rows = [
        [r.task, r.variant, r.index, r.protocol, f"{r.loss:+.4f}"]
        for r in derived.robustness(claims)
    ]
    yield from (
        [_table(["task", "scene", "index", "protocol", ">nDCG@10 lost"], rows)] if rows else []
    )


def _counts(claims: Manifest) -> Iterator[Block]:
    rows = []
    for task in claims.tasks:
        official = task.counts.official
        sources = [
            ("this copy", task.counts.local),
            (f"official: {official.source if official else 'none given'}", official),
        ]
        for source, counts in (
            *sources,
            *((other.source, other) for other in task.counts.reported),
        ):
            numbers = (getattr(counts, field, None) for field in ("queries", "pages", "qrels"))
            rows.append([task.name, source, *("-" if n is None else f"{n:,}" for n in numbers)])
    yield _table(["task", "counted by", ">queries", ">pages", ">qrels"], rows)


def _findings(claims: Manifest) -> Iterator[Block]:
    rows = [[task.name, f.message, f"{f.count:,}"] for task in claims.tasks for f in task.findings]
    yield from [_table(["task", "finding", ">count"], rows)] if rows else []
    notes = (
        f"{s.index}: {note}." for task in claims.tasks for s in task.results for note in s.notes
    )
    yield from map(Paragraph, dict.fromkeys(notes))


def _verification(subject: Subject) -> Iterator[Block]:
    rows = [[c.name, c.status, "; ".join(c.problems[:5]) or c.detail] for c in subject.levels]
    yield Table(["depth", "state", ""], rows)
    yield Paragraph(
        "This page is not signed. To be sure, run vdrfreeze verify on the result.", "quiet"
    )


def _provenance(subject: Subject) -> Iterator[Block]:
    claims, run = subject.claims, subject.claims.run
    renders = {f"{r.dpi} dpi, {r.box} box" for task in claims.tasks if (r := task.render)}
    sources = {f"{s.hub} at {s.revision}" for task in claims.tasks if (s := task.spec.source).hub}
    facts = {
        "Tasks": ", ".join(task.name for task in claims.tasks),
        "Protocols": ", ".join(dict.fromkeys(s.score.protocol for s in subject.scored)),
        "Result id": claims.result_id,
        "Trusted signers": ", ".join(subject.signers) or "none",
        "Encoder": f"{claims.system.name} ({claims.system.kind}) {claims.system.id or ''}",
        "Data": "; ".join(sorted(sources)),
        "Rendering": "; ".join(sorted(renders)),
        "Run": ", ".join(filter(None, (run.time, run.platform, run.provider, run.kernel))),
        "Tried on this test set by the signer's store": "; ".join(
            f"{name}: {counted(seen.encoders, 'encoder')}, {counted(seen.settings, 'setting')}"
            for name, seen in run.history.items()
        ),
        "Variants": "; ".join(
            f"{task.name}: {key} {value}"
            for task in claims.tasks
            for key, value in task.change.items()
            if value and key not in ("queries", "conditions")
        ),
        "Versions": ", ".join(map(" ".join, run.versions.items())),
    }
    yield from (Paragraph(f"{name}: {value}") for name, value in facts.items() if value)
