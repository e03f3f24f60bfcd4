"""The public Python API, which docs/python.md describes. Everything else may change."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from PIL import Image

from vdrfreeze.cli.progress import TerminalReporter
from vdrfreeze.formats import blocklist
from vdrfreeze.formats.leakage import Rules
from vdrfreeze.formats.protocol import ImageRules
from vdrfreeze.pages import images
from vdrfreeze.progress import Reporter
from vdrfreeze.workflows import evaluation, signing, trials, verification
from vdrfreeze.workflows.audit import Means
from vdrfreeze.workflows.gate import Gate
from vdrfreeze.workflows.workspace import Workspace

Name = str | os.PathLike[str]
Names = Name | Iterable[Name]


def evaluate(
    benchmark: Names,
    encoder: object = None,
    *,
    indexes: Names = (),
    protocols: Names = (),
    dpi: int | None = None,
    device: str = "auto",
    threads: int | None = None,
    key: Name | None = None,
    out: Name | None = None,
    offline: bool = False,
    locked: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Do what `vdrfreeze eval` does, and return what its --json prints.

    `encoder` is a built-in name, a package's folder, or any object with the methods
    `encode_pages(images)` and `encode_queries(texts)`.
    """
    workspace = Workspace(TerminalReporter() if progress else Reporter(), threads, offline, device)
    scope = trials.Scope(_names(benchmark), _names(protocols), dpi=dpi, locked=locked)
    supplier = evaluation.supplier_of(workspace, encoder, locked=locked)
    published = evaluation.evaluate(
        workspace, scope, supplier, _names(indexes), _path(key), _path(out)
    )
    return published.as_json()


def verify(
    result: Name,
    keys: Names = (),
    *,
    depth: str = "metrics",
    policy: Name | None = None,
    copies: Names = (),
    encoder: object = None,
    sample: int = 32,
    seed: int | None = None,
) -> dict[str, Any]:
    """Do what `vdrfreeze verify` does. It returns only if every level asked for passed.

    `copies` is --from. The depth `encoder` of an external result needs the object as `encoder`.
    """
    given = [Path(name) for name in _names(keys)]
    gate = None if policy is None else Gate(Path(policy), given)
    workspace = partial(Workspace, Reporter(), offline=True, device="auto")
    means = Means(workspace, [Path(name) for name in _names(copies)], max(1, sample), seed, encoder)
    trusted = gate.trusted if gate else signing.trusted(given)
    verdict = verification.verify(
        Path(result), trusted, gate.depth(depth) if gate else depth, means, gate
    )
    verdict.require_ok()
    document: dict[str, Any] = msgspec.to_builtins(verdict)
    return document


class Blocklist:
    """A file from `vdrfreeze leakage blocklist`, for a pipeline that makes training data."""

    def __init__(self, path: Name) -> None:
        from vdrfreeze.leakage.matching import Matcher  # slow to load, and needed only here

        self._matcher = Matcher(blocklist.read(Path(path)).tasks, Rules(), None)

    def check(
        self, query: str | None = None, image: Image.Image | bytes | Name | None = None
    ) -> list[dict[str, Any]]:
        """Return the matches, if any. `image` is a Pillow image, a file, or its bytes."""
        from vdrfreeze.leakage.training import Scan

        found = list(self._matcher.of_query(query or ""))
        if isinstance(image, Image.Image):
            found += self._matcher.of_page(images.upright(image, ImageRules()).image, None)[0]
        elif image is not None:
            data = image if isinstance(image, bytes) else Path(image).read_bytes()
            page = images.decode(data, 0, ImageRules(), "the image").image
            found += self._matcher.of_page(page, Scan("", data).file)[0]
        fields = ("kind", "status", "task", "test_id", "evidence")
        return [{field: getattr(match, field) for field in fields} for match in found]


def _names(given: Names) -> list[str]:
    return [
        os.fspath(name) for name in ([given] if isinstance(given, str | os.PathLike) else given)
    ]


def _path(given: Name | None) -> Path | None:
    return None if given is None else Path(given)
