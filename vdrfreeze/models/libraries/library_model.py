"""Finds a model that its makers' library runs: by the name that a user gave, or by a record."""

import dataclasses
import re
from collections.abc import Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from vdrfreeze.benchmarks import reload
from vdrfreeze.catalog import mteb
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable
from vdrfreeze.formats import model_pin
from vdrfreeze.formats.base import Source, convert
from vdrfreeze.formats.benchmark import SourcedPin
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.formats.settings import CHUNK_KEYS, Changes
from vdrfreeze.formats.system import SystemRecord, system_id
from vdrfreeze.formats.task import Task
from vdrfreeze.models import checking, forecast, recipes
from vdrfreeze.models.base import PIXELS, TEXT, Model, ModelFiles, Unit, require_use
from vdrfreeze.models.cut_pages import Cutting
from vdrfreeze.models.libraries import checkpoint, describe, loading, spec
from vdrfreeze.models.libraries.loading import LibraryLoader
from vdrfreeze.models.libraries.process import LibraryProcess, interpreter
from vdrfreeze.models.libraries.spec import ModelSettings
from vdrfreeze.models.packages.package import PackageModel
from vdrfreeze.workspace import snapshot
from vdrfreeze.workspace.snapshot import Revisions, Snapshot
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.workspace import Permissions, Workspace

PREFIXES = ("st:", "mteb:")
VIDEO_PROCESSOR = "video_preprocessor_config.json"  # which transformers loads with torchvision
PROMPT_LENGTH = 400  # as it is shown. A page's may list every tile.


class LibraryModel(Model):
    """A model that sentence-transformers or MTEB runs in a worker process.

    Making one fetches the files, and loads the model unless the cache knows how it runs. Its id
    covers the files and the settings in effect. Its cache keys also cover what can only move the
    last digits, and differs between machines: libraries, device and attention kernel.
    """

    def __init__(self, ws: Workspace, files: Snapshot, asked: ModelSettings) -> None:
        permissions = ws.permissions
        _require_permission(files, asked, permissions)
        ws.machine.has_library_model = True
        self.name = files.name
        self.changed: list[str] | None = None  # the settings that --set gave, if that is known
        self._ws = ws
        self._snapshot = files
        self._by_task: dict[str, LibraryModel] = {}  # by the name of MTEB's task
        self._tasks: dict[str, str] = {}  # MTEB's task for each of ours
        self._warned: set[str] = set()
        folder = asked.wrapper or "local/model"
        has_own_tasks = asked.task == spec.OWN_TASK and asked.library == "mteb"
        to_load = replace(
            asked, windows=None, similarity=None, task=None if has_own_tasks else asked.task
        )
        loader = LibraryLoader(self.name, permissions.python, [], folder, to_load)
        # A library that is missing is found out before the weights are fetched.
        (self.environment,) = ws.map(loading.FindEnvironment(), [loader])
        if VIDEO_PROCESSOR in files.paths and "torchvision" not in self.environment.versions:
            raise Unavailable(f"{self.name} needs torchvision", loading.INSTALL_ADVICE)
        self._pins = files.pins
        laid_out = files.working_files(folder, with_code=asked.remote_code)
        loader = dataclasses.replace(loader, files=laid_out)

        key = CacheKeys("describe model", self._pins, to_load, self.environment).key()
        described = ws.store.cache.get_one(key, describe.Described)
        if described is None:
            (described,) = ws.map(describe.Describe(), [loader])
            ws.store.cache.put({key: described})
        self._warn(described.warnings)
        loaded = described.loaded
        self._device = loaded.device or self.environment.device
        if self._device != "cpu" and not ws.cluster:
            ws.library_devices.add(ws.machine.gpu_name or self._device)
        # The similarity by which its makers rank, if that is not the cosine's ranking:
        self.other_similarity = None if described.ranks_by_cosine else loaded.similarity
        has_limit = loaded.settings.reads == "text" and loaded.settings.most_tokens is not None
        self._counts_tokens = has_limit and loaded.has_tokenizer
        if has_limit and not loaded.has_tokenizer:
            self._warn(["its tokenizer is hidden, so a long page is cut and not counted"])
        settings = replace(
            loaded.settings,
            windows=asked.windows if self._counts_tokens and asked.windows != 1 else None,
            similarity=asked.similarity if self.other_similarity else None,
        )
        self._loader = dataclasses.replace(loader, settings=settings, environment=self.environment)
        self.settings = replace(settings, task=spec.OWN_TASK) if has_own_tasks else settings
        self._attention_kernel = loaded.attention_kernel
        self.width = self.settings.width or 0
        self.reads = PIXELS if self.settings.reads == "pixels" else TEXT
        self.precision = self.settings.dtype
        usual = forecast.TEXT_VECTORS if self.reads == TEXT else forecast.IMAGE_VECTORS
        self.gives = described.gives
        is_late = self.gives == "vectors"
        self.page_vectors = min(usual, self.settings.most_tokens or usual) if is_late else 1
        trained = _recipe(self.name).trained_widths
        self.trained_widths = [*trained, self.width] if trained else None

    @classmethod
    def is_named_by(cls, given: object) -> bool:
        return isinstance(given, str) and (
            given.startswith(PREFIXES) or Path(given, model_pin.FILE_NAME).is_file()
        )

    @classmethod
    def named(cls, ws: Workspace, given: str, changes: Changes, reranks: bool | None) -> Model:
        return _named(ws, given, changes, reranks)

    @classmethod
    def recorded(cls, ws: Workspace, record: SystemRecord, copies: Sequence[Path]) -> Model:
        try:
            reload.obtain(ws.store, cls.sourced_files(record), copies)
        except Unavailable as error:
            if source := cls.hub_source(record):
                name = f"{record.settings.get('library')}:{source.hub}@{source.revision}"
                advice = f"{error.advice} `vdrfreeze encoder check {name}` fetches this one."
                raise Unavailable(error.problem, advice, error.evidence) from error
            raise
        return _recorded(ws, record)

    @classmethod
    def located(cls, given: str, folder: Path) -> str:
        if not given.startswith(PREFIXES):
            return PackageModel.located(given, folder)  # a folder that pins it
        beside = folder / Path(given.partition(":")[2]).expanduser()
        return f"st:{beside}" if given.startswith("st:") and beside.is_dir() else given

    @classmethod
    def takes(cls, given: str, key: str) -> bool:
        is_argument = given.startswith("mteb:") and key.startswith(spec.ARGUMENT)
        return is_argument or key in (*spec.ADJUSTABLE, *CHUNK_KEYS)

    @classmethod
    def files_named(cls, ws: Workspace, given: str) -> ModelFiles:
        return ModelFiles.of(_files_of(ws, given))

    @classmethod
    def files_recorded(cls, store: Store, record: SystemRecord) -> ModelFiles:
        return ModelFiles.of(snapshot.of_record(store, record))

    @classmethod
    def sourced_files(cls, record: SystemRecord) -> list[SourcedPin]:
        return snapshot.sourced_files(record)

    @classmethod
    def hub_source(cls, record: SystemRecord) -> Source | None:
        return snapshot.stated_sources(record).get(model_pin.MODEL)

    @classmethod
    def how_it_ran(cls, record: SystemRecord) -> dict[str, Any]:
        settings = record.settings
        budget = settings.get("pages.most_tokens")
        return {
            "query prefix": settings.get("queries.prefix"),
            "attention": settings.get("attention"),
            "token budget": f"windows of {budget}" if settings.get("pages.windows") else budget,
            "precision": settings.get("dtype"),
            "width": settings.get("width"),
        }

    @classmethod
    def summary(cls, manifest: Manifest) -> str:
        system = manifest.system
        shown = ("reads", "dtype", "attention", "pages.most_tokens", "pages.windows", "similarity")
        settings = [f"{name}={system.settings[name]}" for name in shown if name in system.settings]
        return f"{system.name} on {system.origin.get('device')} ({', '.join(settings)})"

    def runs_on(self, ws: Workspace) -> str:
        return f"PyTorch, {self._device}"

    def record(self) -> SystemRecord:
        settings = self.settings.as_json()
        origin = {
            "sources": msgspec.to_builtins(self._snapshot.sources),
            "versions": self.environment.versions,
            "device": self._device,
            "attention_kernel": self._attention_kernel,
            "set": self.changed,
            **({"tasks": self._tasks} if self._tasks else {}),
        }
        identity = system_id(settings, self._pins)
        kind = "text-library" if self.reads == TEXT else "library"
        return SystemRecord(kind, self.name, identity, settings, self._pins, origin=origin)

    def cache_keys(self, unit: Unit, provider: str | None) -> CacheKeys:
        running = self.environment, self._attention_kernel
        return CacheKeys("run model", unit, self._pins, self.settings, running)

    def loader(self) -> LibraryLoader:
        return self._loader

    def for_task(self, task: Task) -> "LibraryModel":
        if self.settings.task != spec.OWN_TASK:
            return self
        name = mteb.task_name(task.spec, self.reads == PIXELS) or str(self._loader.settings.task)
        self._tasks[task.spec.name] = name
        if name not in self._by_task:
            self._by_task[name] = self._with_task(name)
            self._by_task[name].note_prompts()
        return self._by_task[name]

    def cutting(self) -> Cutting | None:
        if not self._counts_tokens or self.settings.windows == "all":
            return None
        return Cutting(self._loader, CacheKeys("count unread tokens", self._pins, self.settings))

    def note_prompts(self) -> None:
        """Tell the user what the model takes in, with a place for the query and for the page."""
        settings = self.settings
        prompts = settings.prompts or spec.Prompts()
        query = prompts.query or f"{settings.query_prefix or ''}{{query}}"
        page = prompts.page or f"{settings.page_prefix or ''}{{page}}"
        if settings.layout == "cross-encoder":
            seen = f"a pair as {_with_places(prompts.query or '{query} {page}')!r}"
        else:
            seen = f"a query as {_with_places(query)!r}, and a page as {_with_places(page)!r}"
        task = f" for MTEB's task {settings.task}" if settings.task else ""
        self._ws.reporter.note(f"{self.name}{task} reads {seen}")

    def _with_task(self, name: str) -> "LibraryModel":
        """Return the same model with the prompts of one of MTEB's tasks."""
        settings = self._loader.settings
        if name != settings.task:
            loader = dataclasses.replace(self._loader, settings=replace(settings, task=name))
            key = CacheKeys("read prompts", self._pins, loader.settings, self.environment).key()
            seen = self._ws.store.cache.get_one(key, describe.Prompted)
            if seen is None:
                try:
                    (seen,) = self._ws.map(describe.ReadPrompts(), [loader])
                except Unavailable as error:
                    problem = f"{error.problem}, with MTEB's task {name}"
                    advice = "Upgrade mteb, or name a task that it has with --set task=NAME."
                    raise Unavailable(problem, advice, error.evidence) from error
                self._ws.store.cache.put({key: seen})
            self._warn(seen.warnings)
            settings = replace(loader.settings, prompts=seen.prompts)
        model = copy(self)
        model.settings = settings
        model._loader = dataclasses.replace(self._loader, settings=settings)
        return model

    def _warn(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            if warning not in self._warned:
                self._ws.reporter.warn(f"{self.name}: {warning}")
        self._warned.update(warnings)


def _files_of(ws: Workspace, name: str) -> Snapshot:
    """Return the files of st:ID, st:DIR, mteb:ID, or of a folder that has a model.toml."""
    if not name.startswith(PREFIXES):
        return snapshot.of_pin(ws.fetcher, Path(name, model_pin.FILE_NAME))
    library, _, model = name.partition(":")
    folder = Path(model).expanduser()
    if library == "st" and model and folder.is_dir():
        return snapshot.of_folder(ws.fetcher, f"st:{folder.resolve().name}", folder)
    hub, at, revision = model.partition("@")
    is_hub_id = "/" in hub and snapshot.HUB_ID.fullmatch(hub) and bool(at) == bool(revision)
    if not is_hub_id and not snapshot.pin_path(name).exists():
        advice = "Write st:ORG/NAME, mteb:ORG/NAME or st:DIR. A Hub id may end in @REVISION."
        raise BadInput(f"{name} is neither a folder nor a Hub id", advice)
    if library == "st":
        return snapshot.of_hub(ws.fetcher, name, lambda: Revisions(hub, revision or None))
    return snapshot.of_hub(
        ws.fetcher, name, partial(_ask_mteb, hub, revision, ws.permissions.python)
    )


def _named(ws: Workspace, name: str, changes: Changes, reranks: bool | None) -> LibraryModel:
    permissions = ws.permissions
    interpreter(permissions.python)  # so that a mistyped path fails before any download
    files = _files_of(ws, name)
    recipe = checkpoint.published_recipe(files)
    asked = checkpoint.settings(files, recipe, changes, permissions.trust_remote_code)
    require_use(name, asked.layout == "cross-encoder", reranks)
    model = LibraryModel(ws, files, asked)
    if "pages.windows" in changes and model.reads == PIXELS:
        raise BadInput(f"{name} reads pixels, which have no windows", "Leave out pages.windows.")
    if model.other_similarity and not asked.similarity:
        raise BadInput(
            f"{name} ranks by {model.other_similarity}, which orders its vectors otherwise than "
            "the cosine by which vdrfreeze ranks",
            "Rank with its library, and give that to `vdrfreeze score --run`. To measure it under "
            "the cosine, which its makers do not use, add --set similarity=cosine.",
        )
    model.changed = sorted(changes.keys() - {"pages.windows"})
    if model.settings.task != spec.OWN_TASK:
        model.note_prompts()
    return model


def _recorded(ws: Workspace, record: SystemRecord) -> LibraryModel:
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
    files = snapshot.of_record(ws.store, record)
    stated = convert(record.origin.get("versions", {}), dict[str, str], "the versions", "")
    signers = [f"the signer had {library} {number}" for library, number in stated.items()]
    try:
        model = LibraryModel(ws, files, signed)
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
    if model.other_similarity and not signed.similarity:
        ws.reporter.warn(
            f"{model.name} was scored by the cosine, and its makers use {model.other_similarity}"
        )
    if (changed := record.origin.get("set")) is not None:
        model.changed = convert(changed, list[str], "the settings that were given", "")
    return model


def _require_permission(files: Snapshot, asked: ModelSettings, permissions: Permissions) -> None:
    """Refuse a model's own code, unless the user allowed it. A record cannot hide or allow it."""
    reasons = checkpoint.reasons(files)
    if (reasons or asked.remote_code) and not permissions.trust_remote_code:
        advice = "Nothing was run. If you trust its makers and its files, add --trust-remote-code."
        raise BadInput(f"{files.name} runs code of its own", advice, reasons)
    if reasons and not asked.remote_code:
        raise CheckFailed("the result does not say that its model has code", evidence=reasons)


def _with_places(prompt: str) -> str:
    """Put {query} and {page} in place of the fixed query and page that the model was given."""
    for text, place in ((checking.TEXTS[0], "{page}"), (checking.QUERIES[0], "{query}")):
        prompt = re.sub(text, place, prompt, flags=re.I)
    half = PROMPT_LENGTH // 2
    return prompt if len(prompt) <= PROMPT_LENGTH else f"{prompt[:half]} ... {prompt[-half:]}"


def _recipe(name: str) -> recipes.Recipe:
    return recipes.find(name.partition(":")[2].partition("@")[0])


def _ask_mteb(hub: str, revision: str, python: str | None) -> Revisions:
    """Return the revisions that the installed MTEB evaluates, unless the user named another."""
    name = f"mteb:{hub}"
    process = LibraryProcess(name, interpreter(python))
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
    if missing := " ".join(found["missing"]):
        advice = (
            f"Run `pip install {missing}` there, or name another environment with --python PATH."
        )
        raise Unavailable(f"{name} needs {missing}, which {process.python} lacks", advice)
    return Revisions(hub, revision or found["revision"], found["base_revision"])
