"""The public Python API, which docs/python.md describes. Everything else may change."""

import os
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from vdrfreeze.benchmarks.prepare import EvalOptions
from vdrfreeze.choices import KERNELS
from vdrfreeze.cli.progress import TerminalReporter
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.benchmark import Bench
from vdrfreeze.formats.leakage import Rules
from vdrfreeze.formats.protocol import ImageRules
from vdrfreeze.leakage import blocklist
from vdrfreeze.metrics import derived
from vdrfreeze.pages import images
from vdrfreeze.progress import Reporter
from vdrfreeze.verify_options import VerifyOptions
from vdrfreeze.workflows import encode as encoding
from vdrfreeze.workflows import evaluate as evaluation
from vdrfreeze.workflows import experiment_file, plan
from vdrfreeze.workflows import load as loading
from vdrfreeze.workflows.compress_vectors import compress_vectors
from vdrfreeze.workflows.encode import NewPage
from vdrfreeze.workflows.show import ShowOptions
from vdrfreeze.workflows.verify import start, verify_all
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.workspace import Permissions, Workspace

Name = str | os.PathLike[str]
Names = Name | Iterable[Name]


def evaluate(
    benchmark: Names,
    encoder: object = None,
    *,
    indexes: Names = (),
    systems: Mapping[str, Mapping[str, Any]] | None = None,
    embeddings: Name | None = None,
    run: Name | None = None,
    chunks: bool = False,
    service: Name | None = None,
    settings: Names | Mapping[str, Any] = (),
    text: Name | None = None,
    fuse: str | None = None,
    weights: Iterable[float] = (),
    rerank: object = None,
    top: int | None = None,
    protocols: Names = (),
    variants: Names = (),
    corrections: Name | None = None,
    verdicts: Name | None = None,
    judge: str | None = None,
    leakage: Name | None = None,
    degrade: Names = (),
    seed: int = 0,
    dpi: int | None = None,
    columns: Mapping[str, str] = {},
    facets: Names = (),
    languages: Names = (),
    first_page: int | None = None,
    judge_by: str | None = None,
    device: str = "auto",
    kernel: str = "auto",
    threads: int | None = None,
    python: Name | None = None,
    trust_remote_code: bool = False,
    allow_hosts: Names = (),
    sensitive: bool = False,
    key: Name | None = None,
    out: Name | None = None,
    name: str | None = None,
    offline: bool = False,
    locked: bool = False,
    progress: bool = True,
    sign: bool = True,
) -> dict[str, Any]:
    """Do what `vdrfreeze eval` does, and return what its --json prints.

    `encoder` is a built-in name, a package's folder, st:MODEL, mteb:MODEL, or any object with the
    methods `encode_pages(images)` and `encode_queries(texts)`. A list gives a result for each.
    In its place, `systems` may name systems as an experiment's file does. With `sign=False`, as
    for a checkpoint during training, no folder is written and no vectors are kept.
    """
    if not (isinstance(columns, Mapping) and isinstance(systems or {}, Mapping)):
        raise BadInput("`columns` and `systems` are dicts", 'Write columns={"query": "Frage"}.')
    options = EvalOptions(
        Bench.several(
            _names(benchmark), columns, _names(facets), _names(languages), first_page, judge_by
        ),
        _names(protocols),
        variants=_names(variants),
        corrections=_path(corrections),
        verdicts=_path(verdicts),
        judge=judge,
        leakage=_path(leakage),
        degrade=_names(degrade),
        seed=seed,
        dpi=dpi,
    )
    if kernel not in KERNELS:
        raise BadInput(f"kernel cannot be {kernel!r}", f"Use one of {', '.join(KERNELS)}.")
    encoders = encoder if isinstance(encoder, list | tuple) else [encoder]
    flags: dict[str, Any] = {
        "encoders": [one for one in encoders if one is not None],
        "settings": dict(settings) if isinstance(settings, Mapping) else _names(settings),
        "embeddings": _path(embeddings),
        "indexes": _names(indexes),
        "run": _path(run),
        "chunks": chunks,
        "service": _path(service),
        "fuse": fuse,
        "weights": list(weights),
        "rerank": rerank,
        "top": top,
        "name": name,
    }
    if systems is None:
        planned = plan.from_flags(options, text=_text(text), out=_path(out), **flags)
    elif not systems or any(value not in (None, [], {}, False) for value in flags.values()):
        raise BadInput(
            "`systems` must describe all the systems", "Leave out `encoder` and the like."
        )
    else:
        mistakes = plan.Mistakes("evaluate")
        members = experiment_file.members(systems, _text(text), Path(), _path(out), mistakes)
        mistakes.require_none()
        planned = plan.Plan(options, members, _path(out))
    machine = Machine(TerminalReporter() if progress else Reporter(), threads, device, kernel)
    ws = Workspace(
        machine,
        Permissions(
            offline, locked, _text(python), trust_remote_code, _names(allow_hosts), sensitive
        ),
    )
    if not sign:
        if out or key:
            raise BadInput(
                "with sign=False, there is no folder to sign", "Leave out `out` and `key`."
            )
        return _document(evaluation.unsigned(ws, planned))
    return _document(evaluation.evaluate(ws, planned, _path(key)).as_json())


def verify(
    result: Name,
    keys: Names = (),
    *,
    depth: str = "metrics",
    policy: Name | None = None,
    copies: Names = (),
    encoder: object = None,
    rerank: object = None,
    tasks: Names = (),
    sample: int | Literal["all"] | None = None,
    seed: int | None = None,
    python: Name | None = None,
    trust_remote_code: bool = False,
    allow_hosts: Names = (),
    sensitive: bool = False,
) -> dict[str, Any]:
    """Do what `vdrfreeze verify` does. It returns only if every level asked for passed.

    `copies` is --from. The depth `encoder` of an external result needs the object as `encoder`,
    or as `rerank`.
    All results in a bundle must pass, and the first one's verdict is returned.
    """
    options = VerifyOptions(
        keys=list(map(Path, _names(keys))),
        depth=depth,
        policy=_path(policy),
        copies=list(map(Path, _names(copies))),
        tasks=_names(tasks),
        sample=sample,
        seed=seed,
        encoder=encoder,
        reranker=rerank,
    )
    permissions = Permissions(
        False, False, _text(python), trust_remote_code, _names(allow_hosts), sensitive
    )
    open_ws = cache(
        lambda: Workspace(Machine(Reporter(), device="auto"), permissions, is_read_only=True)
    )
    verdicts = list(verify_all(start(options, open_ws), open_ws, Path(result)))
    for verdict in sorted(verdicts, key=lambda verdict: not verdict.failed):
        verdict.require_ok()
    return _document(verdicts[0])


def load(
    results: Names, keys: Names = (), *, metric: str | None = None, baseline: str | None = None
) -> loading.Tables:
    """Return what `vdrfreeze show` ranks, as the Arrow tables `rows` and `queries`.

    `results` are results' folders, or folders of results.
    """
    chosen = None if metric is None else derived.metric_named(metric)
    options = ShowOptions(list(map(Path, _names(keys))), chosen, baseline)
    return loading.load(list(map(Path, _names(results))), options)


def encode(
    result: Name,
    *,
    queries: str | Iterable[str] | None = None,
    pages: NewPage | Iterable[NewPage] | None = None,
    index: str | None = None,
    task: str | None = None,
    encoder: object = None,
    copies: Names = (),
    device: str = "auto",
    python: Name | None = None,
    trust_remote_code: bool = False,
    allow_hosts: Names = (),
    sensitive: bool = False,
) -> list[dict[str, Any]]:
    """Return, for each new query or page, a dict like a row of the result's exported index.

    `pages` are PDFs, image files or Pillow images; or else texts, for a system that reads text.
    """
    if (queries is None) == (pages is None):
        raise BadInput("encode takes either `queries` or `pages`", "Give one of them.")
    given: Any = pages if queries is None else queries
    items: list[Any] = (
        [given] if isinstance(given, str | os.PathLike | Image.Image) else list(given)
    )
    permissions = Permissions(
        False, False, _text(python), trust_remote_code, _names(allow_hosts), sensitive
    )
    ws = Workspace(Machine(Reporter(), device=device), permissions)
    options = encoding.EncodeOptions(index, task, list(map(Path, _names(copies))), encoder)
    work = encoding.pages if queries is None else encoding.queries
    return work(ws, Path(result), items, options) if items else []


def compress(
    vectors: ArrayLike, spec: str, positions: Any = None, *, query: bool = False
) -> NDArray[np.float32]:
    """Compress one page's vectors, to the same bits as `export --format vectors` gives.

    `vectors` is (tokens, width), as an encoder gives it, and `spec` is as --index takes it.
    `positions` is (tokens, 2), from 0 to 1, with None or NaN for a context token. With `query`,
    the vectors are a query's, and are made fit to search that index.

    >>> compress([[3.0, -4.0], [4.0, -3.0]], "mean:bits=1")
    array([[ 1., -1.]], dtype=float32)
    """
    return compress_vectors(vectors, spec, positions, query)


class Blocklist:
    """A file from `vdrfreeze leakage blocklist`, for a pipeline that makes training data."""

    def __init__(self, path: Name) -> None:
        from vdrfreeze.leakage.matching import Matcher  # slow to load, and needed only here

        self._matcher = Matcher(blocklist.read(Path(path)).tasks, Rules(), None)

    def check(
        self, query: str | None = None, image: Image.Image | bytes | Name | None = None
    ) -> list[dict[str, Any]]:
        """Return the matches, if any. `image` is a Pillow image, a file, or its bytes."""
        from vdrfreeze.leakage.training import TrainingPage

        found = list(self._matcher.match_query(query or ""))
        if isinstance(image, Image.Image):
            found += self._matcher.match_page(images.to_rgb(image, ImageRules()).image, None)[0]
        elif image is not None:
            data = image if isinstance(image, bytes) else Path(image).read_bytes()
            page = images.decode(data, 0, ImageRules(), "the image").image
            found += self._matcher.match_page(page, TrainingPage("", data).file)[0]
        fields = ("kind", "status", "task", "test_id", "evidence")
        return [{field: getattr(match, field) for field in fields} for match in found]


def _document(record: object) -> dict[str, Any]:
    document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(record, enc_hook=str))
    return document


def _names(given: Names) -> list[str]:
    return [
        os.fspath(name) for name in ([given] if isinstance(given, str | os.PathLike) else given)
    ]


def _text(given: Name | None) -> str | None:
    return None if given is None else os.fspath(given)


def _path(given: Name | None) -> Path | None:
    return None if given is None else Path(given)
