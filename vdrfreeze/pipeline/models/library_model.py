"""Finds a model that its makers' library runs: by the name that a user gave, or by a record."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from vdrfreeze.encoders import recipes
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable
from vdrfreeze.formats.base import convert
from vdrfreeze.formats.system import KindName, SystemRecord, system_id
from vdrfreeze.pipeline import forecast
from vdrfreeze.pipeline.embed.encode import Unit
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.pipeline.machine import Permissions
from vdrfreeze.pipeline.models import checkpoint, loading, snapshot, spec
from vdrfreeze.pipeline.models.loading import LibraryLoader, Loaded
from vdrfreeze.pipeline.models.process import WorkerProcess, interpreter
from vdrfreeze.pipeline.models.snapshot import Revisions, Snapshot
from vdrfreeze.pipeline.models.spec import ModelSettings
from vdrfreeze.sources.fetcher import Fetcher
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.home import Store

PREFIXES = ("st:", "mteb:")


class LibraryModel:
    """A `Model` that sentence-transformers or MTEB runs in a worker process.

    Making one fetches the files, and loads the model unless the cache knows how it runs. Its id
    covers the files and the settings in effect. Its cache keys also cover what can only move the
    last digits, and differs between machines: libraries, device and attention kernel.
    """

    uses_onnxruntime = False

    def __init__(
        self, store: Store, executor: Executor, files: Snapshot, asked: ModelSettings
    ) -> None:
        permissions = executor.machine.permissions
        _require_permission(files, asked, permissions)
        self.name = files.name
        self._snapshot = files
        folder = asked.wrapper or "local/model"
        loader = LibraryLoader(self.name, permissions.python, [], folder, asked)
        # A library that is missing is found out before the weights are fetched.
        (self.environment,) = executor.map(loading.FindEnvironment(), store, [loader])
        self._pins = files.pins
        laid_out = files.working_files(folder, with_code=asked.remote_code)
        loader = dataclasses.replace(loader, files=laid_out)

        key = CacheKeys("describe model", self._pins, asked, self.environment).key()
        loaded = store.cache.get([key], Loaded).get(key)
        if loaded is None:
            (loaded,) = executor.map(loading.Describe(), store, [loader])
            store.cache.put({key: loaded})
        for warning in loaded.warnings:
            executor.reporter.warn(warning)
        self.settings = loaded.settings
        self._attention_kernel = loaded.attention_kernel
        self._loader = dataclasses.replace(
            loader, settings=self.settings, environment=self.environment
        )
        self.width = self.settings.width or 0
        self.reads: str = self.settings.reads or "text"
        usual = forecast.TEXT_VECTORS if self.reads == "text" else forecast.IMAGE_VECTORS
        is_late = self.settings.layout == "multi-vector"  # MTEB's wrappers do not say
        self.page_vectors = min(usual, self.settings.most_tokens or usual) if is_late else 1
        trained = _recipe(self.name).trained_widths
        self.trained_widths: Sequence[int] | None = [*trained, self.width] if trained else None

    def required_files(self) -> list[FileRequest]:
        return []

    def record(self) -> SystemRecord:
        settings = self.settings.as_json()
        origin = {
            "sources": msgspec.to_builtins(self._snapshot.sources),
            "versions": self.environment.versions,
            "device": self.environment.device,
            "attention_kernel": self._attention_kernel,
        }
        identity = system_id(settings, self._pins)
        kind: KindName = "text-library" if self.reads == "text" else "library"
        return SystemRecord(kind, self.name, identity, settings, self._pins, origin=origin)

    def cache_keys(self, unit: Unit, provider: str | None) -> CacheKeys:
        running = self.environment, self._attention_kernel
        return CacheKeys("run model", unit, self._pins, self.settings, running)

    def loader(self) -> LibraryLoader:
        return self._loader


def is_named(name: str) -> bool:
    """Say whether --encoder or --rerank names such a model, or the folder that pins one."""
    return name.startswith(PREFIXES) or Path(name, spec.FILE_NAME).is_file()


def files_of(fetcher: Fetcher, name: str, python: str | None, locked: bool) -> Snapshot:
    """Return the files of st:ID, st:DIR, mteb:ID, or of a folder that has a model.toml."""
    if not name.startswith(PREFIXES):
        return snapshot.of_pin(fetcher, Path(name, spec.FILE_NAME))
    library, _, model = name.partition(":")
    folder = Path(model).expanduser()
    if library == "st" and model and folder.is_dir():
        return snapshot.of_folder(fetcher, f"st:{folder.resolve().name}", folder, locked)
    hub, at, revision = model.partition("@")
    is_hub_id = "/" in hub and snapshot.HUB_ID.fullmatch(hub) and bool(at) == bool(revision)
    if not is_hub_id and not snapshot.pin_path(name).exists():
        advice = "Write st:ORG/NAME, mteb:ORG/NAME or st:DIR. A Hub id may end in @REVISION."
        raise BadInput(f"{name} is neither a folder nor a Hub id", advice)
    if library == "st":
        return snapshot.of_hub(fetcher, name, locked, lambda: Revisions(hub, revision or None))
    return snapshot.of_hub(fetcher, name, locked, partial(_ask_mteb, hub, revision, python))


def named(
    fetcher: Fetcher,
    executor: Executor,
    name: str,
    assignments: Sequence[str],
    locked: bool = False,
    reranks: bool | None = False,
) -> LibraryModel:
    """Return the model that a user named. `assignments` are those of --set.

    It must be a cross-encoder if `reranks` is true, and an encoder if that is false.
    """
    permissions = executor.machine.permissions
    interpreter(permissions.python)  # so that a mistyped path fails before any download
    files = files_of(fetcher, name, permissions.python, locked)
    asked = checkpoint.settings(
        files, _recipe(files.name), assignments, permissions.trust_remote_code
    )
    if reranks and asked.layout != "cross-encoder":
        advice = "Name one as in st:cross-encoder/ms-marco-MiniLM-L6-v2."
        raise BadInput(f"{name} is not a cross-encoder of sentence-transformers", advice)
    if reranks is False and asked.layout == "cross-encoder":
        advice = "Give it to --rerank. For the mean of its tokens, add --set layout=single-vector."
        raise BadInput(f"{name} scores pairs, and gives no vectors", advice)
    return LibraryModel(fetcher.store, executor, files, asked)


def recorded(store: Store, executor: Executor, record: SystemRecord) -> LibraryModel:
    """Rebuild the model that a result names, from files that are in the store.

    Raises CheckFailed if the signer's libraries run it otherwise than the result says, and
    Unavailable if other libraries do, or if it needs a flag that was not given.
    """
    if unknown := record.settings.keys() - ModelSettings.__struct_encode_fields__:
        advice = "Nothing was run. Only --python PATH and --trust-remote-code say what may run."
        problem = "the result gives its model settings that this vdrfreeze does not have"
        raise Unavailable(problem, advice, sorted(unknown))
    signed = convert(record.settings, ModelSettings, "the model's settings", "")
    if (signed.wrapper is None) == (signed.layout is None):
        raise CheckFailed("the model's settings need either a wrapper or a layout")
    files = snapshot.of_record(store, record)
    stated = convert(record.origin.get("versions", {}), dict[str, str], "the versions", "")
    signers = [f"the signer had {library} {number}" for library, number in stated.items()]
    try:
        model = LibraryModel(store, executor, files, signed)
    except (Unavailable, BadInput) as error:
        raise Unavailable(error.problem, error.advice, error.evidence + signers) from error
    found = model.settings.as_json()
    differences = [
        f"{name} is signed as {record.settings.get(name)!r}, and is {found.get(name)!r}"
        for name in found | record.settings
        if found.get(name) != record.settings.get(name)
    ]
    if differences and stated != model.environment.versions:
        advice = "Name an environment like the signer's with --python PATH."
        raise Unavailable("these libraries run the model otherwise", advice, differences + signers)
    if differences:
        raise CheckFailed("the model does not run as the result says", evidence=differences)
    return model


def _require_permission(files: Snapshot, asked: ModelSettings, permissions: Permissions) -> None:
    """Refuse a model's own code, unless the user allowed it. A record cannot hide or allow it."""
    reasons = checkpoint.reasons(files)
    if (reasons or asked.remote_code) and not permissions.trust_remote_code:
        advice = "Nothing was run. If you trust its makers and its files, add --trust-remote-code."
        raise BadInput(f"{files.name} runs code of its own", advice, reasons)
    if reasons and not asked.remote_code:
        raise CheckFailed("the result does not say that its model has code", evidence=reasons)


def _recipe(name: str) -> recipes.Recipe:
    return recipes.find(name.partition(":")[2].partition("@")[0])


def _ask_mteb(hub: str, revision: str, python: str | None) -> Revisions:
    """Return the revisions that the installed MTEB evaluates, unless the user named another."""
    name = f"mteb:{hub}"
    process = WorkerProcess(name, interpreter(python))
    try:
        loading.library_versions(process, name, "mteb")
        found = process.call("look_up", name=hub).fields
    finally:
        process.close()
    if found.get("name") != hub:
        raise BadInput(f"MTEB has no model {hub}", found["advice"])
    if found["is_hosted"]:
        advice = "Use its vectors with --embeddings, or call it through the Python API."
        raise BadInput(f"{hub} is a hosted model, with no files to pin", advice)
    return Revisions(hub, revision or found["revision"], found["base_revision"])
