"""The report's words on verification and provenance. Nothing unchecked is called verified."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from vdrfreeze.catalog import identity
from vdrfreeze.choices import DEPTHS
from vdrfreeze.errors import CheckFailed, VdrfreezeError
from vdrfreeze.formats.verdict import Verdict
from vdrfreeze.progress import counted
from vdrfreeze.report.document import Block, FactList, Fold, Heading, Paragraph, Table
from vdrfreeze.results.result import Result
from vdrfreeze.workspace.sources import listing

STATED = "stated by the signer"
OFFICIAL_COUNTS = "the official counts"  # as `Verdict.stated` calls them
MAX_PROBLEMS = 5
MAX_OPEN_ROWS = 12
# What each depth shows of the table of systems, and what it leaves to the signer's word.
DEPTH_MEANINGS = {
    "signature": f"a trusted key signed; the scores and sizes are {STATED}",
    "metrics": f"the scores follow from the rankings; rankings, sizes and data are {STATED}",
    "inputs": f"the scores follow from the data and rankings; rankings and sizes are {STATED}",
    "scores": f"the rankings follow from what is stored; that the system made it is {STATED}",
    "encoder": "the system was run again",
}


class Checked(NamedTuple):
    """A result, and what verifying it found."""

    result: Result
    verdict: Verdict


def verification_line(results: Sequence[Checked]) -> Paragraph:
    """Say in one line how deeply all results were verified, or which were not, and why."""
    if unverified := [one for one in results if not one.verdict.ok]:
        result, verdict = unverified[0]
        level = next(level for level in verdict.levels if level.status != "passed")
        reason = f"{level.name}: {level.problems[0] if level.problems else level.status}"
        if len(unverified) == 1:
            return Paragraph(f"{result.name} is not verified. {reason}.", "bad")
        share = f"{len(unverified):,} of {len(results):,} results are not verified"
        return Paragraph(f"{share}, such as {result.name}. {reason}.", "bad")
    depth = [name for name in DEPTHS if all(v.passed(name) for _, v in results)][-1]
    subject = "The result is" if len(results) == 1 else f"All {len(results):,} results are"
    line = f"{subject} verified to the depth {depth}: {DEPTH_MEANINGS[depth]}"
    samples = [(result.name, verdict.sample) for result, verdict in results if verdict.sample]
    if samples:
        name, sample = max(samples, key=lambda pair: pair[1].worst_first[0].doubt)
        line += f". {'Of ' + name + ', the least sure' if len(samples) > 1 else 'Of it'}, "
        line += sample.statement
    return Paragraph(f"{line}.", "good")


def left_out_lines(errors: Sequence[VdrfreezeError]) -> list[Paragraph]:
    """Name each result that is not ranked, and say why."""
    lines = []
    for error in errors:
        why = (
            "it was tampered with or damaged"
            if isinstance(error, CheckFailed)
            else "it cannot be read"
        )
        lines.append(Paragraph(f"Not ranked, since {why}: {error.problem}.", "bad"))
    return lines


def section(results: Sequence[Checked]) -> Iterator[Block]:
    """Yield the provenance. What several results have in common is said once."""
    yield Heading("Provenance")
    yield Paragraph(
        "This page is not signed. To be sure, run vdrfreeze verify on the results.", "quiet"
    )
    yield Heading("Checks", 3)
    yield _checks(results)
    yield from _proofs(results)
    for names, warnings in _shared(results, [verdict.warnings for _, verdict in results]).items():
        yield Paragraph(f"Warnings for {names}: {'; '.join(warnings)}.")
    for names, signers in _shared(results, [verdict.signers for _, verdict in results]).items():
        yield Paragraph(f"Trusted keys that signed {names}: {', '.join(signers)}.")
    yield Heading("Stated by the signer, and not checked", 3)
    for names, words in _shared(results, [verdict.stated for _, verdict in results]).items():
        yield Paragraph(f"Of {names}: {'; '.join(words)}.")
    yield Heading("The data", 3)
    yield from _counts(results)
    yield from _findings(results)
    yield Heading(f"The runs, as {STATED}", 3)
    yield from _runs(results)


def _shared(results: Sequence[Checked], items: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    """Group each result's items by the names of the results that have them."""
    owners = defaultdict(list)
    for one, own in zip(results, items, strict=True):
        for item in dict.fromkeys(own):
            owners[item].append(one)
    grouped = defaultdict(list)
    for item, some in owners.items():
        grouped[_names(some, results)].append(item)
    return grouped


def _names(some: Sequence[Checked], results: Sequence[Checked]) -> str:
    if len(some) == len(results) > 1:
        return "all results"
    return ", ".join(dict.fromkeys(result.name for result, _ in some))


def _checks(results: Sequence[Checked]) -> Table:
    """List each depth's outcomes, with the results that had them."""
    owners = defaultdict(list)
    for one in results:
        for level in one.verdict.levels:
            detail = "; ".join(level.problems[:MAX_PROBLEMS]) or level.detail
            owners[level.name, level.status, detail].append(one)
    in_order = sorted(owners, key=lambda outcome: DEPTHS.index(outcome[0]))
    rows = [[*outcome[:2], _names(owners[outcome], results), outcome[2]] for outcome in in_order]
    return Table(["depth", "state", "of", "detail"], rows)


def _proofs(results: Sequence[Checked]) -> Iterator[Block]:
    """Yield what the depth `encoder` proved of each score, beside what was signed."""
    rows = [
        [result.name, str(task), f"{task.signed:.4f}", task.proof]
        for result, verdict in results
        for task in (verdict.sample.worst_first if verdict.sample else ())
    ]
    if rows:
        table = Table(["result", "score", ">nDCG@10 as signed", "proved"], rows)
        yield Fold("Encoded again", [table], len(rows) <= MAX_OPEN_ROWS)


def _counts(results: Sequence[Checked]) -> Iterator[Block]:
    """Yield each task's own counts of queries, pages and qrels, beside the published ones."""
    is_checked: dict[tuple[str, ...], bool] = defaultdict(bool)
    for result, verdict in results:
        has_official = verdict.passed("signature") and OFFICIAL_COUNTS not in verdict.stated
        for task in result.manifest.tasks:
            official = task.counts.official
            sources = [
                ("this copy", task.counts.local, verdict.passed("inputs")),
                (f"official: {official.source}" if official else "", official, has_official),
                *((other.source, other, has_official) for other in task.counts.reported),
            ]
            for source, counts, was_checked in (one for one in sources if one[1]):
                numbers = [getattr(counts, field) for field in ("queries", "pages", "qrels")]
                cells = ["-" if number is None else f"{number:,}" for number in numbers]
                is_checked[identity.shown_name(task.name, task), source, *cells] |= was_checked
    headers = ["task", "counted by", ">queries", ">pages", ">qrels"]
    yield from _by_standing("Counts", headers, is_checked)


def _findings(results: Sequence[Checked]) -> Iterator[Block]:
    """Yield the findings about each task's data. Those that several results have come once."""
    owners = defaultdict(list)
    for one in results:
        for task in one.result.manifest.tasks:
            name = identity.shown_name(task.name, task)
            for finding in task.findings:
                owners[name, finding.kind, finding.message, finding.count].append(one)
    is_checked: dict[tuple[str, ...], bool] = {}
    for (name, kind, message, count), some in owners.items():
        # Counting again cannot show a finding with no cases, or one on files that are not pinned.
        can_be_counted = count > 0 and kind not in listing.FINDINGS
        row = name, kind, message, f"{count:,}", _names(some, results)
        is_checked[row] = can_be_counted and any(map(_has_checked_findings, some))
    headers = ["task", "finding", "in the signer's words", ">count", "in"]
    yield from _by_standing("Findings", headers, is_checked)
    if not owners and not all(map(_has_checked_findings, results)):
        yield Paragraph(f"Findings: none, as {STATED}.")


def _by_standing(
    title: str, headers: Sequence[str], is_checked: Mapping[tuple[str, ...], bool]
) -> Iterator[Block]:
    """Yield a table of the rows that were checked, and another of those that are only stated."""
    for wanted, standing in ((True, "checked"), (False, STATED)):
        if rows := [row for row, checked in is_checked.items() if checked == wanted]:
            table = Table(headers, rows)
            yield Fold(f"{title}, {standing}", [table], is_open=len(rows) <= MAX_OPEN_ROWS)


def _has_checked_findings(checked: Checked) -> bool:
    """Say whether every finding was counted again. Some need the depth scores, or the import."""
    return checked.verdict.passed("scores") and not checked.result.manifest.system.is_imported


def _runs(results: Sequence[Checked]) -> Iterator[Block]:
    """Yield the facts that all results share, and then each result's own."""
    facts = [_facts(result) for result, _ in results]
    versions = [result.manifest.run.versions for result, _ in results]
    common = _in_all(facts)
    common_versions = _in_all(versions)
    yield FactList(common | _versions("Versions", common_versions))
    if len(results) == 1:
        return
    for (result, _), own, used in zip(results, facts, versions, strict=True):
        rest = {name: value for name, value in own.items() if name not in common}
        more = {name: version for name, version in used.items() if name not in common_versions}
        yield Fold(result.name, [FactList(rest | _versions("More versions", more))])


def _in_all(facts: Sequence[dict[str, str]]) -> dict[str, str]:
    return {k: v for k, v in facts[0].items() if all(other.get(k) == v for other in facts)}


def _versions(name: str, versions: dict[str, str]) -> dict[str, str]:
    return {name: ", ".join(map(" ".join, versions.items()))} if versions else {}


def _facts(result: Result) -> dict[str, str]:
    manifest = result.manifest
    system = manifest.system
    run = manifest.run
    renders = [task.render for task in manifest.tasks if task.render]
    sources = [task.spec.source for task in manifest.tasks if task.spec.source.hub]
    scores = [score for task in manifest.tasks for score in task.results]
    seen = max(run.history.values(), key=lambda one: (one.encoders, one.settings), default=None)
    facts = {
        "Result id": manifest.result_id,
        "Folder": result.path.resolve().name,
        "System": f"{system.name}, {system.description}",
        "System id": system.id,
        "Data": "; ".join(sorted({f"{source.hub} at {source.revision}" for source in sources})),
        "Rendering": "; ".join(sorted({f"{each.dpi} dpi, {each.box} box" for each in renders})),
        "Variants": "; ".join(
            f"{identity.shown_name(task.name, task)}: {key} {value}"
            for task in manifest.tasks
            for key, value in task.change.items()
            if value and key not in ("queries", "conditions")
        ),
        "Notes": "; ".join(dict.fromkeys(f"{s.index}: {note}" for s in scores for note in s.notes)),
        "Time": run.time,
        "Machine": ", ".join(filter(None, (run.platform, run.provider, run.kernel))),
        "Tried on this test set": seen
        and f"{counted(seen.encoders, 'encoder')} in {counted(seen.settings, 'setting')}",
    }
    return {name: str(value) for name, value in facts.items() if value}
