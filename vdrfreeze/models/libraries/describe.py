"""Tries a model out, to see how its library runs it and whether it runs as its makers meant."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Record
from vdrfreeze.models.base import GIVES, Gives, Layout
from vdrfreeze.models.libraries.loading import LibraryLoader, Loaded, Session
from vdrfreeze.models.libraries.spec import Prompts
from vdrfreeze.workspace.jobs import Job
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.snapshot import ADAPTER_CONFIG
from vdrfreeze.workspace.store.home import Store

SAME_WEIGHTS = 0.01  # two loads' outputs differ by less than this share of their largest number
UNIT_LENGTH = 0.01  # a unit vector's length is this close to 1, even in bfloat16
WARNING_LENGTH = 500
COLOURS = re.compile(r"\x1b\[[\d;]*m")
# A row of the table in which transformers lists the weights that did not fit, and the harmless ones
REPORT_ROW = re.compile(r"^(\S.*?)\s+\|\s+([A-Z]+)\s+\|", re.M)
NEVER_USED = re.compile(r"position_ids|(^|\.)pooler\.|^lm_head\.|^cls\.")


class Described(Record, frozen=True):
    """What a first run of a model showed."""

    loaded: Loaded
    gives: Gives
    ranks_by_cosine: bool  # its own similarity gives the ranking that the cosine does
    warnings: list[str]


class Prompted(Record, frozen=True):
    """What a model took in under one of MTEB's tasks."""

    prompts: Prompts
    warnings: list[str]


@dataclass(frozen=True)
class Describe(Job[LibraryLoader, Described]):
    """Loads a model to see how it runs, and refuses one whose weights are not those of its files.

    A library fills in a missing projection or head with random numbers, and only logs it. Such a
    model gives other outputs when it is loaded again with another seed. An adapter that is not
    loaded changes nothing, so its weights are compared with its file.
    """

    resource = "encoder"

    def run(
        self, store: Store, machine: Machine, items: Sequence[LibraryLoader]
    ) -> Iterator[Described]:
        for loader in items:
            session = loader.session(machine)
            session.load(loader, store, seed=1)
            _require_adapter(loader, session)
            first, _ = session.observe()
            loaded = session.load(loader, store)
            outputs, prompts = session.observe()
            if any(map(_differ, first, outputs)):
                raise BadInput(
                    f"{loader.name} gives other outputs each time that it is loaded: its library "
                    "invents a random projection, or other weights that the files lack",
                    "Use a checkpoint that was saved for this library, or `encoder export`.",
                )
            is_encoder = loaded.settings.layout != "cross-encoder"
            width = outputs[0].shape[-1] if is_encoder else None
            session.settings = replace(loaded.settings, width=width, prompts=prompts)
            yield Described(
                replace(loaded, settings=session.settings),
                _gives(loaded.settings.layout, outputs),
                not is_encoder or _ranks_by_cosine(loaded.similarity, outputs),
                _warnings(session),
            )

    def blobs(self, items: Sequence[LibraryLoader]) -> list[str]:
        return [digest for loader in items for digest in loader.blobs()]


@dataclass(frozen=True)
class ReadPrompts(Job[LibraryLoader, Prompted]):
    """Runs a model on one query and one page, to see the prompts that its settings give them."""

    resource = "encoder"

    def run(
        self, store: Store, machine: Machine, items: Sequence[LibraryLoader]
    ) -> Iterator[Prompted]:
        for loader in items:
            session = loader.ready(store, machine)
            yield Prompted(session.observe()[1], _warnings(session))

    def blobs(self, items: Sequence[LibraryLoader]) -> list[str]:
        return [digest for loader in items for digest in loader.blobs()]


def _require_adapter(loader: LibraryLoader, session: Session) -> None:
    """Raise BadInput if the model is an adapter, and does not have exactly its file's weights."""
    if not any(pin.path == f"{loader.folder}/{ADAPTER_CONFIG}" for pin in loader.files):
        return
    may_be_merged = loader.settings.library == "mteb" or loader.settings.remote_code
    reply = session.process.call("adapter", folder=loader.folder, may_be_merged=may_be_merged)
    unused, unset = reply.fields["unused"], reply.fields["unset"]
    if unused or unset:
        versions = session.environment.versions
        libraries = [f"{n} {versions[n]}" for n in ("transformers", "peft") if n in versions]
        raise BadInput(
            f"the adapter of {loader.name} was not loaded whole by {' and '.join(libraries)}, "
            "so this would be another model",
            "Name an environment with the versions that its makers ask for, with --python PATH.",
            [
                f"weights {what}: {len(names):,}, such as {names[0]}"
                for what, names in (("that were not loaded", unused), ("left untrained", unset))
                if names
            ],
        )


def _differ(one: NDArray[Any], other: NDArray[Any]) -> bool:
    """Compare two loads' outputs. NaN is left for the probes to report."""
    if one.shape != other.shape:
        return True
    return bool((np.abs(one - other) > SAME_WEIGHTS * np.abs(one).max(initial=0)).any())


def _gives(layout: Layout | None, outputs: Sequence[NDArray[Any]]) -> Gives:
    """Say what a model gives. MTEB's wrappers state no layout, so their outputs must show it."""
    if layout:
        return GIVES[layout]
    return "vectors" if any(len(np.atleast_2d(one)) > 1 for one in outputs) else "vector"


def _ranks_by_cosine(similarity: str, outputs: Sequence[NDArray[Any]]) -> bool:
    """Say whether a similarity ranks such vectors as the cosine does. Zero vectors are padding."""
    if similarity in ("cosine", "manhattan"):
        return similarity == "cosine"
    lengths = np.concatenate([np.linalg.norm(np.atleast_2d(one), axis=-1) for one in outputs])
    return not (np.abs(lengths[lengths > 0] - 1) > UNIT_LENGTH).any()


def _warnings(session: Session) -> list[str]:
    """Return the libraries' warnings so far, each once and on one line."""
    lines = map(_in_brief, session.process.call("warned").fields["warnings"])
    return list(dict.fromkeys(filter(None, lines)))


def _in_brief(warning: str) -> str:
    """Shorten a warning to a line. One that is only about weights which no model uses is empty."""
    warning = COLOURS.sub("", warning)
    if "LOAD REPORT" in warning:
        rows = REPORT_ROW.findall(warning)
        warning = "; ".join(
            f"{status.lower()} weight {name}"
            for name, status in rows
            if not NEVER_USED.search(name)
        )
    line = " ".join(warning.split())
    return line if len(line) <= WARNING_LENGTH else f"{line[:WARNING_LENGTH]}..."
