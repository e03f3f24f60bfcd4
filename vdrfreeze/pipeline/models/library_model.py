"""Finds a model that its makers' library runs: by the name that a user gave, or by a record."""

import dataclasses
import re
from collections.abc import Sequence
from copy import copy
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from vdrfreeze.catalog import mteb
from vdrfreeze.encoders import checking, recipes
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable
from vdrfreeze.formats import model_pin
from vdrfreeze.formats.base import convert
from vdrfreeze.formats.system import KindName, SystemRecord, system_id
from vdrfreeze.formats.task import Task
from vdrfreeze.pipeline import forecast
from vdrfreeze.pipeline.embed.cut_pages import Cutting
from vdrfreeze.pipeline.embed.encode import Unit
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.pipeline.machine import Permissions
from vdrfreeze.pipeline.models import checkpoint, describe, loading, spec
from vdrfreeze.pipeline.models.loading import LibraryLoader
from vdrfreeze.pipeline.models.process import WorkerProcess, interpreter
from vdrfreeze.pipeline.models.spec import ModelSettings
from vdrfreeze.pipeline.snapshots import snapshot
from vdrfreeze.pipeline.snapshots.snapshot import Revisions, Snapshot
from vdrfreeze.sources.fetcher import Fetcher
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.home import Store

PREFIXES = ("st:", "mteb:")
PROMPT_LENGTH = 400  # as it is shown. A page's may list every tile.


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
        self.changed: list[str] | None = None  # the settings that --set gave, if that is known
        self._store = store
        self._executor = executor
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
        (self.environment,) = executor.map(loading.FindEnvironment(), store, [loader])
        self._pins = files.pins
        laid_out = files.working_files(folder, with_code=asked.remote_code)
        loader = dataclasses.replace(loader, files=laid_out)

        key = CacheKeys("describe model", self._pins, to_load, self.environment).key()
        described = store.cache.get([key], describe.Described).get(key)
        if described is None:
            (described,) = executor.map(describe.Describe(), store, [loader])
            store.cache.put({key: described})
        self._warn(described.warnings)
        loaded = described.loaded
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
            "set": self.changed,
            **({"tasks": self._tasks} if self._tasks else {}),
        }
        identity = system_id(settings, self._pins)
        kind: KindName = "text-library" if self.reads == "text" else "library"
        return SystemRecord(kind, self.name, identity, settings, self._pins, origin=origin)

    def cache_keys(self, unit: Unit, provider: str | None) -> CacheKeys:
        running = self.environment, self._attention_kernel
        return CacheKeys("run model", unit, self._pins, self.settings, running)

    def loader(self) -> LibraryLoader:
        return self._loader

    def for_task(self, task: Task) -> "LibraryModel":
        if self.settings.task != spec.OWN_TASK:
            return self
        name = mteb.task_name(task.spec, self.reads == "pixels") or str(self._loader.settings.task)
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
        self._executor.reporter.note(f"{self.name}{task} reads {seen}")

    def _with_task(self, name: str) -> "LibraryModel":
        """Return the same model with the prompts of one of MTEB's tasks."""
        settings = self._loader.settings
        if name != settings.task:
            loader = dataclasses.replace(self._loader, settings=replace(settings, task=name))
            key = CacheKeys("read prompts", self._pins, loader.settings, self.environment).key()
            seen = self._store.cache.get([key], describe.Prompted).get(key)
            if seen is None:
                try:
                    (seen,) = self._executor.map(describe.ReadPrompts(), self._store, [loader])
                except Unavailable as error:
                    problem = f"{error.problem}, with MTEB's task {name}"
                    advice = "Upgrade mteb, or name a task that it has with --set task=NAME."
                    raise Unavailable(problem, advice, error.evidence) from error
                self._store.cache.put({key: seen})
            self._warn(seen.warnings)
            settings = replace(loader.settings, prompts=seen.prompts)
        model = copy(self)
        model.settings = settings
        model._loader = dataclasses.replace(self._loader, settings=settings)
        return model

    def _warn(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            if warning not in self._warned:
                self._executor.reporter.warn(f"{self.name}: {warning}")
        self._warned.update(warnings)


def is_named(name: str) -> bool:
    """Say whether --encoder or --rerank names such a model, or the folder that pins one."""
    return name.startswith(PREFIXES) or Path(name, model_pin.FILE_NAME).is_file()


def files_of(fetcher: Fetcher, name: str, python: str | None, locked: bool) -> Snapshot:
    """Return the files of st:ID, st:DIR, mteb:ID, or of a folder that has a model.toml."""
    if not name.startswith(PREFIXES):
        return snapshot.of_pin(fetcher, Path(name, model_pin.FILE_NAME))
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
    recipe = checkpoint.recipe_of(files)
    asked = checkpoint.settings(files, recipe, assignments, permissions.trust_remote_code)
    if reranks and asked.layout != "cross-encoder":
        advice = "Name one as in st:cross-encoder/ms-marco-MiniLM-L6-v2."
        raise BadInput(f"{name} is not a cross-encoder of sentence-transformers", advice)
    if reranks is False and asked.layout == "cross-encoder":
        advice = "Give it to --rerank. For the mean of its tokens, add --set layout=single-vector."
        raise BadInput(f"{name} scores pairs, and gives no vectors", advice)
    model = LibraryModel(fetcher.store, executor, files, asked)
    assigned = spec.names(assignments)
    if "pages.windows" in assigned and model.reads == "pixels":
        raise BadInput(f"{name} reads pixels, which have no windows", "Leave out pages.windows.")
    if model.other_similarity and not asked.similarity:
        raise BadInput(
            f"{name} ranks by {model.other_similarity}, which orders its vectors otherwise than "
            "the cosine by which vdrfreeze ranks",
            "Rank with its library, and give that to `vdrfreeze score --run`. To measure it under "
            "the cosine, which its makers do not use, add --set similarity=cosine.",
        )
    model.changed = sorted(assigned - {"pages.windows"})
    if model.settings.task != spec.OWN_TASK:
        model.note_prompts()
    return model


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
    if model.other_similarity and not signed.similarity:
        executor.reporter.warn(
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
