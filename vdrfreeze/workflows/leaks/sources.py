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
from vdrfreeze.sources import folders
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.workflows.workspace import Workspace

HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(.+))?")
NOT_DATA = re.compile(
    r"(.*/)?(readme.*|licen[cs]e.*|dataset_(infos?|dict)\.json|state\.json|.*\.(py|ya?ml|toml))",
    re.IGNORECASE,
)
HELD_OUT = re.compile(r"(^|/)(test|dev|val|validation)[-._/]", re.IGNORECASE)
KINDS = "Training data is Parquet, JSONL, JSON or CSV, or a folder of those, images or PDFs."


class Found(NamedTuple):
    source: Source
    data: TrainingSet
    unknown: list[str]  # files of kinds that cannot be scanned
    notices: dict[str, Path]  # cards and licences, which a copy keeps


def find(workspace: Workspace, name: str, patterns: Sequence[str]) -> Found:
    given = Path(name).expanduser()
    if given.exists():
        root = given if given.is_dir() else given.parent
        source = Source(folder=given.resolve().name or "training")
        names = list(folders.listing(source, root).entries) if given.is_dir() else [given.name]
        chosen, unknown = _chosen(name, names, patterns)
        pins = {}
        with workspace.stage("Hashing", len(chosen) if len(chosen) > 1 else 0, "file") as advance:
            for part in chosen:
                path = folders.file_in(root, part)
                pins[Pin.of(part, path)] = path
                advance(1)
        notices = {part: root / part for part in locate.matching("{readme,licen[cs]e}*", names)}
        return Found(source, TrainingSet(pins, root), unknown, notices)

    match = HUB_ID.fullmatch(name)
    if match is None or Path(name).parent.is_dir() or name.lower().endswith(tables.SUFFIXES):
        raise Unavailable(f"there is no {name}", "Give --train a file, a folder or a Hub id.")
    listing = workspace.fetcher.listing(
        Source(hub=match[1], revision=match[2]), not workspace.offline
    )
    names = list(listing.entries)
    if (
        not patterns
        and (held_out := set(filter(HELD_OUT.search, names)))
        and "train" in "".join(names)
    ):
        left_out = counted(len(held_out), "file")
        workspace.reporter.note(f"{name}: {left_out} of other splits left out; --files chooses")
        names = [part for part in names if part not in held_out]
    chosen, unknown = _chosen(name, names, patterns)
    wanted = [FileRequest(listing.source, listing.entries[part]) for part in chosen]
    fetched = workspace.fetcher.fetch(wanted)
    stored = {fetched[item]: workspace.store.path_of(fetched[item]) for item in wanted}
    return Found(listing.source, TrainingSet(stored, None), unknown, {})


def _chosen(name: str, names: list[str], patterns: Sequence[str]) -> tuple[list[str], list[str]]:
    if patterns:
        names = sorted({part for pattern in patterns for part in locate.matching(pattern, names)})
    names = [part for part in names if not NOT_DATA.fullmatch(part)]
    readable = (*tables.SUFFIXES, *training.DOCUMENTS)
    unknown = [part for part in names if not part.lower().endswith(readable)]
    if len(unknown) == len(names):
        raise BadInput(f"{name} has no file to scan", KINDS, unknown)
    return [part for part in names if part.lower().endswith(readable)], unknown
