"""`encoder export`: finds a checkpoint and its base, and has the package written."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vdrfreeze import digests, files, version
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Source, read_json
from vdrfreeze.formats.encoder import EncoderSpec
from vdrfreeze.formats.manifest import Check
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.workflows.workspace import Workspace

NEEDED = re.compile(r"[^/]*(config|tokenizer)\.json|[^/]+\.safetensors")
LIBRARIES = ("torch", "transformers", "onnx", "safetensors")


class Request(NamedTuple):
    model: str
    revision: str | None = None
    base: str | None = None
    float16: bool = False
    settings: Sequence[str] = ()


def export(workspace: Workspace, request: Request, out: Path) -> tuple[EncoderSpec, Check]:
    """The folder appears whole and checked, or not at all."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise BadInput(f"{out} exists, and is never overwritten", "Give --out a new folder.")
    versions = version.installed(*LIBRARIES)
    if missing := [name for name in LIBRARIES if name not in versions]:
        advice = "Install the extra: `uv sync --extra export` or pip install 'vdrfreeze[export]'."
        raise Unavailable(f"exporting needs {', '.join(missing)}", advice)
    from vdrfreeze.onnx_export import package, weights

    folder, model = _obtain(workspace, request.model, request.revision)
    name = folder.resolve().name if Path(request.model).is_dir() else request.model
    checkpoint = package.Checkpoint(name, folder, None, {"versions": versions, "model": model})
    if (folder / weights.ADAPTER_CONFIG).exists():
        config = read_json(folder / weights.ADAPTER_CONFIG)
        named = request.base or config.get("base_model_name_or_path")
        if not isinstance(named, str):
            raise BadInput(f"the adapter {name} does not name its base", "Give it with --base.")
        base, origin = _obtain(workspace, named, None if request.base else config.get("revision"))
        checkpoint = package.Checkpoint(name, base, folder, checkpoint.origin | {"base": origin})
    elif request.base:
        raise BadInput(f"{name} is not a LoRA adapter", "Leave out --base.")

    unfinished = files.temporary_in(out.resolve().parent)
    unfinished.mkdir()
    try:
        made = package.write(
            checkpoint, unfinished, request.float16, request.settings, workspace.reporter
        )
        unfinished.replace(out)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
    return made


def _obtain(workspace: Workspace, model: str, revision: str | None) -> tuple[Path, dict[str, Any]]:
    """Return a folder that holds the checkpoint, and a record of its files."""
    if (folder := Path(model).expanduser()).is_dir():
        paths = [path for path in sorted(folder.iterdir()) if NEEDED.fullmatch(path.name)]
        return folder, {"sha256": {path.name: digests.of_file(path) for path in paths}}
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model):
        advice = "Give a folder, or a Hub id such as vidore/colSmol-256M. For a base, use --base."
        raise BadInput(f"{model} is neither a folder nor a Hub id", advice)
    listing = workspace.fetcher.listing(Source(hub=model, kind="model", revision=revision))
    entries = [entry for path, entry in listing.entries.items() if NEEDED.fullmatch(path)]
    pins = list(workspace.fetcher.fetch([FileRequest(listing.source, e) for e in entries]).values())
    hashes = {pin.path: pin.sha256 for pin in sorted(pins, key=lambda pin: pin.path)}
    origin = {"hub": model, "revision": listing.source.revision, "sha256": hashes}
    return workspace.store.folder_of(pins), origin
