"""Runs an encoder package: fetches and pins its files, checks it on the probes, and loads it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from vdrfreeze import canonical, paths, version
from vdrfreeze.encoders import checking, families
from vdrfreeze.encoders.base import Package
from vdrfreeze.encoders.running import Runner
from vdrfreeze.formats import encoder, index, model_pin, vectors
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import SourcedPin
from vdrfreeze.formats.encoder import EncoderFile, EncoderSpec
from vdrfreeze.formats.manifest import Check, Manifest
from vdrfreeze.formats.settings import Changes, flatten
from vdrfreeze.formats.system import SystemRecord, system_id
from vdrfreeze.models.base import PIXELS, TEXT, Model, ModelFiles, Unit, require_passed
from vdrfreeze.pipeline import forecast
from vdrfreeze.pipeline.data import reload
from vdrfreeze.pipeline.embed import find_package
from vdrfreeze.pipeline.embed.cut_pages import Cutting, TokenCounter
from vdrfreeze.runtime.graph import CPU
from vdrfreeze.sources.fetcher import Fetcher
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.home import Store
from vdrfreeze.workspace.machine import GPU_BATCH, Machine
from vdrfreeze.workspace.workspace import Workspace


class PackageModel(Model):
    """An encoder package. Its files are fetched when first needed.

    Unless it `follows_text`, an encoder of words reads the text layer, whatever --text says.
    """

    uses_onnxruntime = True

    def __init__(
        self, fetcher: Fetcher, spec: EncoderSpec, files: list[FileRequest], follows_text: bool
    ) -> None:
        self._fetcher = fetcher
        self._files = files
        self._family = families.FAMILIES[spec.family]
        self.spec = spec
        self.name = spec.name
        self.width = spec.width
        self.trained_widths = [*spec.trained_widths, spec.width]
        self.precision = spec.precision
        self.implied_text = families.IMPLIED_TEXT.get(spec.name)
        reads = self._family.reads
        self.reads = TEXT if reads == "words" and follows_text else frozenset([reads])
        self.gives = self._family.gives
        self.page_vectors = _page_vectors(spec) if self.gives == "vectors" else 1

    @classmethod
    def is_named_by(cls, given: object) -> bool:
        return isinstance(given, str)

    @classmethod
    def named(cls, ws: Workspace, given: str, changes: Changes, reranks: bool | None) -> Self:
        return cls(ws.fetcher, *find_package.named(ws.fetcher, given, changes), follows_text=True)

    @classmethod
    def recorded(cls, ws: Workspace, record: SystemRecord, copies: Sequence[Path]) -> Self:
        reload.obtain(ws.store, cls.sourced_files(record), copies)
        return cls._in_store(ws.store, record)

    @classmethod
    def located(cls, given: str, folder: Path) -> str:
        if given in families.built_in():
            return given
        path = folder / Path(given).expanduser()
        unpacked = paths.PINNED_ENCODERS / path.name
        if not path.exists() and unpacked.is_dir():
            return str(unpacked)
        if not (path / model_pin.FILE_NAME).is_file():
            families.find(str(path) if path.exists() else given)
        return str(path)

    @classmethod
    def takes(cls, given: str, key: str) -> bool:
        return key in families.setting_names(find_package.find(given)[0])

    @classmethod
    def files_named(cls, ws: Workspace, given: str) -> ModelFiles:
        return cls.named(ws, given, {}, None)._for_bundle()

    @classmethod
    def files_recorded(cls, store: Store, record: SystemRecord) -> ModelFiles:
        return cls._in_store(store, record)._for_bundle()

    @classmethod
    def sourced_files(cls, record: SystemRecord) -> list[SourcedPin]:
        return find_package.sourced_files(record)

    @classmethod
    def how_it_ran(cls, record: SystemRecord) -> dict[str, Any]:
        settings = flatten(record.settings)
        budget = settings.get("pages.most_tokens")
        window = settings.get("pages.window") or (settings.get("pages.windows") and budget)
        return {
            "query prefix": settings.get("queries.prefix", ""),
            "token budget": f"windows of {window}" if window else budget,
            "precision": settings.get("precision", "float32"),
            "width": settings.get("width"),
        }

    @classmethod
    def summary(cls, manifest: Manifest) -> str:
        system = manifest.system
        if system.settings.get("family") in families.TEXT_FAMILIES:
            return f"{system.name}, a text baseline: it sees no charts or layout"
        return f"{system.name} on {manifest.run.provider}"

    @classmethod
    def query_tokens(cls, store: Store, record: SystemRecord, query: str) -> list[str]:
        return cls._in_store(store, record)._tokens_of(query)

    @classmethod
    def _in_store(cls, store: Store, record: SystemRecord) -> Self:
        offline = Fetcher(store, offline=True)
        return cls(offline, *find_package.recorded(record), follows_text=record.reads_text)

    @property
    def default_indexes(self) -> Sequence[str]:
        # The ids of released results cover both defaults for a package that reads pixels.
        return index.DEFAULTS if self.reads == PIXELS else super().default_indexes

    @cached_property
    def pins(self) -> list[Pin]:
        """The package's files, which are now in the store."""
        pins = self._fetcher.fetch(self._files)
        return [pins[file] for file in self._files]

    def required_files(self) -> list[FileRequest]:
        return self._files

    def record(self) -> SystemRecord:
        spec = self.spec
        own = {"pages": spec.pages, "queries": spec.queries, "trained_widths": spec.trained_widths}
        settings = msgspec.to_builtins(self._common_settings() | own)
        kind = "text-package" if self.reads == TEXT else "package"
        return SystemRecord(kind, spec.name, system_id(settings, self.pins), settings, self.pins)

    def cache_keys(self, unit: Unit, provider: str | None) -> CacheKeys:
        settings = self.spec.pages if unit == "page" else self.spec.queries
        libraries = version.installed(*self._family.libraries)
        return CacheKeys(
            f"encode {unit}", self._common_settings(), self.pins, settings, provider, libraries
        )

    def loader(self) -> "PackageLoader":
        return PackageLoader(self.spec, self.pins)

    def cutting(self) -> Cutting | None:
        if not families.cuts_pages(self.spec):
            return None
        return Cutting(self.loader(), CacheKeys("count unread tokens", self.record().id))

    def _tokens_of(self, query: str) -> list[str]:
        from vdrfreeze.encoders import tokenizer

        folder = self._fetcher.store.folder_of(self.pins)
        loaded = tokenizer.load(folder / self.spec.files["tokenizer"].path)
        prompt = self.spec.queries.prefix + query + self.spec.queries.suffix
        if self.spec.family == "colbert":
            colbert: Any = families.start(Package(self.spec, folder, CPU))
            ids = colbert.prepare_query(query).ids.tolist()
        else:
            keeps_markers = self.spec.family not in families.TEXT_FAMILIES
            ids = loaded.encode(prompt, add_special_tokens=keeps_markers).ids
        return [loaded.decode([token], skip_special_tokens=False).strip() for token in ids]

    def _for_bundle(self) -> ModelFiles:
        """Describe the package by hashes alone, for a store that holds its files."""
        sources = {file.path: file.source.public() for file in self.spec.all_files if file.source}
        pinned = {
            pin.path: EncoderFile(pin.path, sources.get(pin.path), pin.sha256, pin.size)
            for pin in self.pins
        }
        by_role = {role: pinned[file.path] for role, file in self.spec.files.items()}
        others = [file for file in pinned.values() if file not in by_role.values()]
        pages = self.spec.pages
        if families.cuts_pages(self.spec):  # with no `windows`, a named package reads them all
            pages = {"windows": 1} | pages
        spec = replace(self.spec, files=by_role, other_files=others, pages=pages)
        return ModelFiles(self.name, self.pins, msgspec.toml.encode(spec), self.loader())

    def _common_settings(self) -> dict[str, object]:
        """Return the settings that apply to pages and queries alike."""
        spec = self.spec
        roles = {role: file.path for role, file in spec.files.items()}
        settings: dict[str, object] = {"family": spec.family, "width": spec.width, "roles": roles}
        if spec.precision != "float32":
            settings["precision"] = spec.precision
        return settings


@dataclass(frozen=True)
class PackageLoader:
    """Loads a package whose files are in the store."""

    spec: EncoderSpec
    pins: list[Pin]

    def blobs(self) -> list[str]:
        return [pin.sha256 for pin in self.pins]

    def load(self, store: Store, machine: Machine) -> Runner:
        key = canonical.digest([self.spec, self.pins])
        if key not in machine.loaded:
            package = Package(self.spec, store.folder_of(self.pins), machine.device)
            loaded = families.start(package)
            require_passed(self.spec.name, self._check(package, machine))
            batch_size = None if machine.device.gpu is None else GPU_BATCH
            machine.loaded[key] = Runner(loaded, machine.threads, batch_size, machine.reporter)
        runner: Runner = machine.loaded[key]
        return runner

    def token_counter(self, store: Store, machine: Machine) -> TokenCounter:
        return families.token_counter(Package(self.spec, store.folder_of(self.pins), CPU))

    def check(self, store: Store, machine: Machine) -> list[Check]:
        return self._check(Package(self.spec, store.folder_of(self.pins), machine.device), machine)

    def _check(self, in_use: Package, machine: Machine) -> list[Check]:
        """Check the very graphs that a package has loaded, under the probes' settings."""
        spec = self.spec
        package = dataclasses.replace(in_use, spec=families.for_probes(spec))
        if spec.family == "cross-encoder":
            from vdrfreeze.encoders import cross_encoder

            return cross_encoder.check(package)
        with machine.reporter.stage("Checking", 1, "encoder") as advance:
            probed = checking.probe(families.start(package), families.FAMILIES[spec.family].reads)
            advance(1)
        expected = self._probe_vectors(package)
        return checking.check_probes(probed, spec.width, expected, families.tolerance(spec))

    def _probe_vectors(self, package: Package) -> list[vectors.Embedding] | None:
        """Return the package's stored probe vectors. A built-in encoder's come with vdrfreeze."""
        name = self.spec.name
        path = package.folder / encoder.PROBES_NAME
        is_built_in = (
            name in families.built_in() and families.find(name)[0].files == self.spec.files
        )
        if is_built_in and not path.exists():
            path = checking.PROBES / f"{name}.arrow"
        return vectors.read_items(path) if self.spec.probes and path.exists() else None


def _page_vectors(spec: EncoderSpec) -> int:
    """Estimate how many vectors a late-interaction package gives a usual page."""
    if spec.family in families.TEXT_FAMILIES:
        return forecast.TEXT_VECTORS
    budget = spec.pages.get("most_tokens")
    return min(budget, forecast.IMAGE_VECTORS) if type(budget) is int else forecast.IMAGE_VECTORS
