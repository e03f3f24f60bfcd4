"""Finds and pins a training set's files. Local ones are read where they lie."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vdrfreeze.benchmarks.layouts import locate
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Pin, Source
from vdrfreeze.leakage import tables, training
from vdrfreeze.leakage.training import TrainingSet
from vdrfreeze.progress import counted
from vdrfreeze.workspace.sources import folders
from vdrfreeze.workspace.sources.fetcher import Fetcher
from vdrfreeze.workspace.sources.listing import FileRequest
from vdrfreeze.workspace.workspace import Workspace

HUB_ID = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>.+))?")
NOT_DATA = re.compile(
    r"(.*/)?(readme.*|licen[cs]e.*|dataset_(infos?|dict)\.json|state\.json|.*\.(py|ya?ml|toml))",
    re.IGNORECASE,
)
HELD_OUT = re.compile(r"(^|/)(test|dev|val|validation)[-._/]", re.IGNORECASE)
SUPPORTED_SUFFIXES = (*tables.SUFFIXES, *training.DOCUMENTS)
ADVICE = "Training data is Parquet, JSONL, JSON or CSV, or a folder of those, images or PDFs."


class TrainingSource(NamedTuple):
    """A training set, where it came from, and those of its files that hold no rows."""

    source: Source
    data: TrainingSet
    unsupported: list[str]  # files of kinds that cannot be scanned
    notices: dict[str, Path]  # cards and licences, which a copy keeps


def find(
    ws: Workspace,
    name: str,
    patterns: Sequence[str],
    query_columns: Sequence[str],
) -> TrainingSource:
    """Return the training set that --train names: a file, a folder, or else a Hub repository.

    `patterns` are the globs of --files. Raises BadInput if no file is left that can be scanned.
    """
    if Path(name).expanduser().exists():
        return _find_local(ws, name, patterns, query_columns)
    hub_id = HUB_ID.fullmatch(name)
    if hub_id is None or Path(name).parent.is_dir() or name.lower().endswith(tables.SUFFIXES):
        raise Unavailable(f"there is no {name}", "Give --train a file, a folder or a Hub id.")
    source = Source(hub=hub_id["repository"], revision=hub_id["revision"])
    return _fetch_from_hub(ws.fetcher, source, name, patterns, query_columns)


def _find_local(
    ws: Workspace, name: str, patterns: Sequence[str], query_columns: Sequence[str]
) -> TrainingSource:
    given = Path(name).expanduser()
    root = given if given.is_dir() else given.parent
    source = Source(folder=given.resolve().name or "training")
    listed = [given.name]
    if given.is_dir():  # pages that we exported for review are test data, and leak like any other
        listed = list(folders.listing(source, root, with_outputs=True).entries)
    chosen, unsupported = _choose_files(name, listed, patterns)
    paths = {}
    shown_total = len(chosen) if len(chosen) > 1 else 0
    with ws.stage("Hashing", shown_total, "file") as advance:
        for file in chosen:
            path = folders.file_in(root, file)
            paths[Pin.of(file, path)] = path
            advance(1)
    notices = {file: root / file for file in locate.matching("{readme,licen[cs]e}*", listed)}
    return TrainingSource(source, TrainingSet(paths, root, query_columns), unsupported, notices)


def _fetch_from_hub(
    fetcher: Fetcher,
    source: Source,
    name: str,
    patterns: Sequence[str],
    query_columns: Sequence[str],
) -> TrainingSource:
    """Fetch a repository's files. If it has a training split, the others are left out."""
    listing = fetcher.listing(source, refresh=not fetcher.offline)
    listed = list(listing.entries)
    held_out = set(filter(HELD_OUT.search, listed))
    if held_out and not patterns and any("train" in file for file in listed):
        left_out = counted(len(held_out), "file")
        fetcher.reporter.note(f"{name}: {left_out} of other splits left out; --files chooses")
        listed = [file for file in listed if file not in held_out]
    chosen, unsupported = _choose_files(name, listed, patterns)
    requests = [FileRequest(listing.source, listing.entries[file]) for file in chosen]
    pins = fetcher.fetch(requests)
    paths = {pins[request]: fetcher.store.path_of(pins[request]) for request in requests}
    return TrainingSource(listing.source, TrainingSet(paths, None, query_columns), unsupported, {})


def _choose_files(
    name: str, listed: list[str], patterns: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the data files that `patterns` select: those that can be scanned, and the others."""
    if patterns:
        listed = sorted({file for pattern in patterns for file in locate.matching(pattern, listed)})
    data_files = [file for file in listed if not NOT_DATA.fullmatch(file)]
    supported = [file for file in data_files if file.lower().endswith(SUPPORTED_SUFFIXES)]
    unsupported = [file for file in data_files if not file.lower().endswith(SUPPORTED_SUFFIXES)]
    if not supported:
        raise BadInput(f"{name} has no file to scan", ADVICE, unsupported)
    return supported, unsupported
