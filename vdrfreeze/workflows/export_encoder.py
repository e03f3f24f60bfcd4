"""`encoder export`: finds a checkpoint and any base model, and writes their ONNX package."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vdrfreeze import digests, extras, files, version
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Source
from vdrfreeze.formats.encoder import EncoderSpec
from vdrfreeze.formats.json_files import read_json
from vdrfreeze.formats.manifest import Check
from vdrfreeze.sources.fetcher import Fetcher
from vdrfreeze.sources.listing import FileRequest

CHECKPOINT_FILE = re.compile(r"[^/]*(config|tokenizer)\.json|[^/]+\.safetensors")
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


class CheckpointOptions(NamedTuple):
    """Which checkpoint to export, and how. The fields mirror the flags."""

    model: str  # a folder or a Hub id
    revision: str | None = None
    base: str | None = None
    float16: bool = False
    settings: Sequence[str] = ()


def export(fetcher: Fetcher, options: CheckpointOptions, out: Path) -> tuple[EncoderSpec, Check]:
    """Write the package, and return its description and its check against PyTorch.

    The folder appears whole and checked, or not at all. Raises BadInput if `out` is in use, and
    Unavailable if the extra `export` is not installed.
    """
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise BadInput(f"{out} exists, and is never overwritten", "Give --out a new folder.")
    if missing := extras.missing("export"):
        advice = "Install the extra: `uv sync --extra export` or pip install 'vdrfreeze[export]'."
        raise Unavailable(f"exporting needs {', '.join(missing)}", advice)
    from vdrfreeze.onnx_export import package, weights

    folder, model_origin = _obtain(fetcher, options.model, options.revision)
    name = folder.resolve().name if Path(options.model).is_dir() else options.model
    origin = {"versions": version.installed(*extras.EXTRAS["export"]), "model": model_origin}
    if (folder / weights.ADAPTER_CONFIG).exists():
        config = read_json(folder / weights.ADAPTER_CONFIG)
        base = options.base or config.get("base_model_name_or_path")
        if not isinstance(base, str):
            raise BadInput(f"the adapter {name} does not name its base", "Give it with --base.")
        revision = None if options.base else config.get("revision")
        base_folder, origin["base"] = _obtain(fetcher, base, revision)
        checkpoint = package.Checkpoint(name, base_folder, folder, origin)
    elif options.base:
        raise BadInput(f"{name} is not a LoRA adapter", "Leave out --base.")
    else:
        checkpoint = package.Checkpoint(name, folder, None, origin)

    unfinished = files.temporary_in(out.resolve().parent)
    unfinished.mkdir()
    try:
        spec, parity = package.write(
            checkpoint, unfinished, options.float16, options.settings, fetcher.reporter
        )
        unfinished.replace(out)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
    return spec, parity


def _obtain(fetcher: Fetcher, model: str, revision: str | None) -> tuple[Path, dict[str, Any]]:
    """Return a folder that holds the checkpoint, and a record of where its files came from."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        paths = [path for path in sorted(folder.iterdir()) if CHECKPOINT_FILE.fullmatch(path.name)]
        return folder, {"sha256": {path.name: digests.of_file(path) for path in paths}}
    if not HUB_ID.fullmatch(model):
        advice = "Give a folder, or a Hub id such as vidore/colSmol-256M. For a base, use --base."
        raise BadInput(f"{model} is neither a folder nor a Hub id", advice)
    listing = fetcher.listing(Source(hub=model, kind="model", revision=revision))
    requests = [
        FileRequest(listing.source, entry)
        for path, entry in listing.entries.items()
        if CHECKPOINT_FILE.fullmatch(path)
    ]
    pins = list(fetcher.fetch(requests).values())
    hashes = {pin.path: pin.sha256 for pin in sorted(pins, key=lambda pin: pin.path)}
    origin = {"hub": model, "revision": listing.source.revision, "sha256": hashes}
    return fetcher.store.folder_of(pins), origin
