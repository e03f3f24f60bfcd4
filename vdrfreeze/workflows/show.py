"""`show`: finds results, ranks their systems, and says which to choose."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from vdrfreeze import paths
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable, VdrfreezeError
from vdrfreeze.formats.manifest import FILE_NAME, PREDICATE_TYPE
from vdrfreeze.progress import Reporter, counted
from vdrfreeze.report.leaderboard import board, choice, entries, names
from vdrfreeze.report.leaderboard.burden import Budget
from vdrfreeze.report.leaderboard.entries import Contender, Contenders
from vdrfreeze.report.leaderboard.tables import Standing
from vdrfreeze.report.published import layout
from vdrfreeze.report.published.rankings import Beside
from vdrfreeze.results.result import Result
from vdrfreeze.verifier import keys, signed_result
from vdrfreeze.verifier.keys import trusted_keys
from vdrfreeze.workflows import published

FOLDER_DEPTH = 3  # how far below a folder its results are looked for
NO_PUBLISHED = Beside([], [])

Check = Callable[[Path], None]  # given a result's folder


class _NoRetrieval(BadInput):
    """The folders hold only answers or audits."""


class ShowOptions(NamedTuple):
    """How to rank and choose. The fields mirror the flags."""

    keys: Sequence[Path] | None = ()  # none: the user's own; None: signatures are not looked at
    metric: str | None = None  # None: the benchmark's own
    baseline: str | None = None
    budget: Budget | None = None
    margin: float | None = None  # None: the usual one
    published: Path | None = None  # a folder of MTEB's result files


class Shown(NamedTuple):
    """The tables of some results, and the errors of those that had to be left out."""

    standings: list[Standing]
    left_out: list[VdrfreezeError]
    published: Beside = NO_PUBLISHED
    results: Sequence[Result] = ()  # those that are ranked

    def as_json(self) -> dict[str, Any]:
        """Return what --json prints: all rows, table by table, and each table's choice."""
        tables: list[dict[str, Any]] = [
            {
                "table": ranked.rows[0].table,
                "benchmark": ranked.group.title,
                "protocol": ranked.group.protocol,
                "choice": chosen.row and chosen.row.as_json(),
                "conclusion": " ".join([chosen.headline, *chosen.reasons]),
                "too_few_queries": chosen.too_few_queries,
                "decided": chosen.is_decided,
                "held_out_value": chosen.held_out,
                "changes": ranked.group.changes,
                "resampled": ranked.sample.units.method,
            }
            for ranked, chosen in self.standings
        ]
        rows = [row.as_json() for ranked, _ in self.standings for row in ranked.rows]
        tables += layout.table_records(self.published, len(self.standings) + 1)
        return {
            "rows": [*rows, *self.published_rows()],
            "tables": tables,
            "gaps": self.published.gaps,
            "left_out": [error.problem for error in self.left_out],
        }

    def published_rows(self) -> list[dict[str, Any]]:
        """Return the rows of the tables with published scores, which are numbered after ours."""
        return list(layout.records(self.published, len(self.standings) + 1))


def show(given: Sequence[Path], options: ShowOptions, reporter: Reporter) -> Shown:
    """Rank the results that are given or that lie in the given folders, or else in manifests/.

    A result that is damaged, or whose scores do not follow from its rankings, is left out.
    Published scores can be shown with no result at all.
    """
    if options.published is None:
        return rank_results(given, options, reporter)
    shown = Shown([], [])
    if given:
        shown = rank_results(given, options, reporter)
    elif any(_results_in(paths.RESULTS, FOLDER_DEPTH)):
        with suppress(_NoRetrieval):
            shown = rank_results(given, options, reporter)
    boards = [standing.board for standing in shown.standings]
    beside = published.beside(boards, options.published, options.metric, reporter)
    return shown._replace(published=beside)


def rank_results(
    given: Sequence[Path],
    options: ShowOptions,
    reporter: Reporter,
    check: Check = lambda _: None,
) -> Shown:
    """Do `show`'s work on our own results. One for which `check` raises is left out too."""
    trusted = None if options.keys is None else trusted_keys(options.keys)
    results: dict[object, Result] = {}
    left_out: list[VdrfreezeError] = []
    folders = find_results(given)
    for folder in folders:
        try:
            result = _open(folder, trusted, check)
            result = result and result.with_metrics(filter(None, [options.metric]))
        except VdrfreezeError as error:
            left_out.append(about(folder, error))
            continue
        if result:  # a copy of a result is shown once
            results.setdefault((result.manifest.result_id, result.name, result.is_trusted), result)
    if not results:
        if left_out:
            raise type(left_out[0]).gather(left_out, "results cannot be shown")
        raise _NoRetrieval(
            "none of these is a retrieval result", "Give one of eval or score --run."
        )
    if others := len(folders) - len(results) - len(left_out):
        reporter.note(f"not shown: {counted(others, 'folder')} with a copy, answers or an audit")
    sound = names.named(list(results.values()))
    while True:
        try:
            return Shown(standings(sound, options), left_out, results=sound)
        except entries.FalseScore as error:
            sound = [result for result in sound if result.path != error.folder]
            left_out.append(error)
            if not sound:
                raise


def standings(results: Sequence[Result], options: ShowOptions) -> list[Standing]:
    """Return a table and a choice for each group of named results that may be ranked."""
    groups = entries.groups(results)
    baselines = [_baseline(group, options.baseline) for group in groups]
    if options.baseline is not None and not any(baselines):
        known = dict.fromkeys(entry.result.name for group in groups for entry in group.entries)
        advice = "Give one of these, a result's folder, or NAME:INDEX."
        raise BadInput(f"no result is called {options.baseline}", advice, list(known))
    margin = options.margin or choice.MARGIN
    found = []
    for number, (group, baseline) in enumerate(zip(groups, baselines, strict=True), 1):
        ranked = board.rank(group, options.metric or board.own_metric(group), number, baseline)
        found.append(Standing(ranked, choice.choose(ranked, margin, options.budget)))
    return found


def find_results(given: Sequence[Path]) -> list[Path]:
    """Return each result's folder once. Raises Unavailable for a path that holds no result."""
    found: dict[Path, Path] = {}
    for path in given or [paths.RESULTS]:
        folders = list(_results_in(signed_result.folder_of(path), FOLDER_DEPTH))
        if not folders:
            advice = "Give a result's folder, or a folder of results. `vdrfreeze eval` makes one."
            if path.is_file():
                advice = "If it is a bundle, `vdrfreeze unpack` gives its results."
            raise Unavailable(f"there is no result in {path}", advice)
        for folder in folders:
            found.setdefault(folder.resolve(), folder)
    return list(found.values())


def _results_in(folder: Path, depth: int) -> Iterator[Path]:
    if (folder / FILE_NAME).is_file():
        yield folder
    if depth and folder.is_dir():
        for child in sorted(folder.iterdir()):
            if not child.name.startswith("."):
                yield from _results_in(child, depth - 1)


def _open(folder: Path, trusted: Sequence[keys.PublicKey] | None, check: Check) -> Result | None:
    """Open a result, or return None if it is of another kind than retrieval."""
    try:
        signed = signed_result.read(folder, trusted)
    except CheckFailed:
        claimed = {signature.keyid for signature in signed_result.read_envelope(folder).signatures}
        if trusted is None or claimed.intersection(map(keys.fingerprint, trusted)):
            raise  # it is not a stranger's result: it has been changed
        signed = signed_result.read(folder)
    if signed.statement.predicate_type != PREDICATE_TYPE:
        return None
    manifest = signed.retrieval()
    entries.require_scores(signed, manifest)
    check(signed.folder)
    return Result(signed, manifest, manifest.name, trusted is None or bool(signed.signers))


def about(folder: Path, error: VdrfreezeError) -> VdrfreezeError:
    """Return an error that a result caused, with the result's folder named in it."""
    problem = error.problem if str(folder) in error.problem else f"{folder}: {error.problem}"
    return type(error)(problem, error.advice, error.evidence)


def _baseline(group: Contenders, wanted: str | None) -> Contender | None:
    """Find the entry that --baseline means. Of a result's indexes, the first is the default."""
    if wanted is None:
        return None

    def spellings(entry: Contender) -> list[list[str]]:
        """List what an entry may be called, the surest spellings first."""
        result = entry.result
        folder = result.path
        called = [result.name, str(folder), f"{folder}/", result.manifest.result_id]
        loosely = [folder.name, result.manifest.name]
        with_index = [f"{name}:{entry.index}" for name in (*called, *loosely)]
        return [called, with_index, loosely, [entry.index]]

    for options in zip(*map(spellings, group.entries), strict=True):
        matches = [e for e, one in zip(group.entries, options, strict=True) if wanted in one]
        folders = list(dict.fromkeys(str(entry.result.path) for entry in matches))
        if len(folders) > 1:
            raise BadInput(f"--baseline {wanted} fits several results", "Give a folder.", folders)
        if matches:
            return matches[0]
    return None
