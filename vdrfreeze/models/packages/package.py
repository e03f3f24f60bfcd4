"""An encoder package: finds it, fetches and pins its files, checks it, and loads it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from vdrfreeze import canonical, paths, version
from vdrfreeze.benchmarks import reload
from vdrfreeze.content.text import pp_ocr
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats import encoder, index, model_pin, vectors
from vdrfreeze.formats.base import Pin, Source, convert
from vdrfreeze.formats.benchmark import SourcedPin
from vdrfreeze.formats.encoder import EncoderFile, EncoderSpec
from vdrfreeze.formats.manifest import Check, Manifest
from vdrfreeze.formats.settings import CHUNK_KEYS, Changes, flatten
from vdrfreeze.formats.system import SystemRecord, system_id
from vdrfreeze.models import checking, forecast
from vdrfreeze.models.base import PIXELS, TEXT, Model, ModelFiles, Unit, require_passed
from vdrfreeze.models.cut_pages import Cutting, TokenCounter
from vdrfreeze.models.packages import families
from vdrfreeze.models.running import Package, Runner
from vdrfreeze.workspace.machine import GPU_BATCH, Machine
from vdrfreeze.workspace.runtime.graph import CPU, Device
from vdrfreeze.workspace.sources import folders
from vdrfreeze.workspace.sources.fetcher import Fetcher
from vdrfreeze.workspace.sources.listing import Entry, FileRequest
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.workspace import Workspace


class PackageModel(Model):
    """An encoder package. Its files are fetched when first needed.

    Unless it `follows_text`, an encoder of words reads the text layer, whatever --text says.
    """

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
        return cls(ws.fetcher, *_named(ws.fetcher, given, changes), follows_text=True)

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
        spec = _find(given)[0]
        reads_text = families.FAMILIES[spec.family].reads != "pixels"
        return key in families.setting_names(spec) or (reads_text and key in CHUNK_KEYS)

    @classmethod
    def files_named(cls, ws: Workspace, given: str) -> ModelFiles:
        return cls.named(ws, given, {}, None)._for_bundle()

    @classmethod
    def files_recorded(cls, store: Store, record: SystemRecord) -> ModelFiles:
        return cls._in_store(store, record)._for_bundle()

    @classmethod
    def sourced_files(cls, record: SystemRecord) -> list[SourcedPin]:
        return _sourced_files(record)

    @classmethod
    def how_it_ran(cls, record: SystemRecord) -> dict[str, Any]:
        settings = flatten(record.settings)
        budget, windows = settings.get("pages.most_tokens"), settings.get("pages.windows")
        if window := settings.get("pages.window"):  # which leaves out the two markers
            budget, windows = window + 2, windows or "all"
        return {
            "query prefix": settings.get("queries.prefix", ""),
            "token budget": f"windows of {budget}"
            if budget and windows not in (None, 1)
            else budget,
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
        return cls(offline, *_recorded(record), follows_text=record.reads_text)

    @property
    def default_indexes(self) -> Sequence[str]:
        # The ids of released results cover both defaults for a package that reads pixels.
        return index.DEFAULTS if self.reads == PIXELS else super().default_indexes

    def provider(self, ws: Workspace) -> str:
        return ws.provider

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
        from vdrfreeze.models.packages import tokenizer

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
            package = Package(self.spec, store.folder_of(self.pins), self._device(machine))
            loaded = families.start(package)
            require_passed(self.spec.name, self._check(package, machine))
            batch_size = None if package.device.gpu is None else GPU_BATCH
            machine.loaded[key] = Runner(loaded, machine.threads, batch_size, machine.reporter)
        runner: Runner = machine.loaded[key]
        return runner

    def token_counter(self, store: Store, machine: Machine) -> TokenCounter:
        return families.token_counter(Package(self.spec, store.folder_of(self.pins), CPU))

    def check(self, store: Store, machine: Machine) -> list[Check]:
        return self._check(
            Package(self.spec, store.folder_of(self.pins), self._device(machine)), machine
        )

    def _device(self, machine: Machine) -> Device:
        """int8 runs on the CPU, where each input is alone: its rounding depends on the batch."""
        return CPU if self.spec.precision == "int8" else machine.device

    def _check(self, in_use: Package, machine: Machine) -> list[Check]:
        """Check the very graphs that a package has loaded, under the probes' settings."""
        spec = self.spec
        package = dataclasses.replace(in_use, spec=families.for_probes(spec))
        if spec.family == "cross-encoder":
            from vdrfreeze.models.packages import cross_encoder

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


def _find(name: str) -> tuple[EncoderSpec, Path | None]:
    """Return the spec and any folder of a built-in encoder, a folder, or one that was unpacked."""
    unpacked = paths.PINNED_ENCODERS / name
    is_unpacked = name not in families.built_in() and not Path(name).exists() and unpacked.is_dir()
    return families.find(str(unpacked) if is_unpacked else name)


def _named(fetcher: Fetcher, name: str, changes: Changes) -> tuple[EncoderSpec, list[FileRequest]]:
    """Return the spec, with --set applied, and the files of the package that a user named."""
    spec, folder = _find(name)
    spec = families.reading_whole(encoder.with_settings(spec, changes))
    if changes:
        families.check_settings(spec)
    if folder is None and not all(file.sha256 for file in spec.files.values()):
        spec = replace(spec, files=_pin_on_first_use(fetcher, name))
    return spec, _file_requests(spec, folder)


def _recorded(record: SystemRecord) -> tuple[EncoderSpec, list[FileRequest]]:
    """Return the spec and the files of the package that a result names."""
    settings = dict(record.settings)
    pinned = {
        pin.path: EncoderFile(pin.path, source, pin.sha256, pin.size)
        for source, pin in _sourced_files(record)
    }
    roles = convert(settings.pop("roles", None), dict[str, str], "the encoder's roles", "")
    if unpinned := set(roles.values()) - pinned.keys():
        raise BadInput("the encoder has files that are not pinned", evidence=sorted(unpinned))
    document = settings | {"version": 1, "name": record.name, "files": {}}
    spec = replace(
        convert(document, EncoderSpec, "the encoder", ""),
        files={role: pinned[path] for role, path in roles.items()},
        other_files=[file for path, file in pinned.items() if path not in roles.values()],
    )
    return spec, _file_requests(spec, None)


def _sourced_files(record: SystemRecord) -> list[SourcedPin]:
    """Return the files of a result's package, with a source for those of a built-in encoder."""
    built_in = [file for name in families.built_in() for file in families.find(name)[0].all_files]
    sources = {(file.path, file.sha256): file.source for file in built_in}
    sources |= {(pin.path, pin.sha256): source for source, pin in pp_ocr.model_files()}
    return [(sources.get((pin.path, pin.sha256)), pin) for pin in record.files]


def _file_requests(spec: EncoderSpec, folder: Path | None) -> list[FileRequest]:
    """List a package's files. All in its folder count, since a graph may name its weights' file."""
    root = (folder or families.BUILT_IN).resolve()
    own = Source(folder=str(root))
    listed = folders.listing(own, root).entries if folder else {}
    requests = {
        path: FileRequest(own, entry)
        for path, entry in listed.items()
        if path != encoder.FILE_NAME and not path.lower().endswith(".md")
    }
    for file in spec.all_files:
        size = file.size or listed.get(file.path, Entry("")).size
        requests[file.path] = FileRequest(file.source or own, Entry(file.path, size, file.sha256))
    has_probe_vectors = spec.probes and spec.family != "cross-encoder"
    if folder and has_probe_vectors and encoder.PROBES_NAME not in requests:
        raise BadInput(f"{folder} lacks its {encoder.PROBES_NAME}", "Copy the whole package.")
    return [requests[path] for path in sorted(requests)]


def _pin_on_first_use(fetcher: Fetcher, name: str) -> dict[str, EncoderFile]:
    """Return the files of a built-in encoder with no known hashes, as its first use pinned them."""
    path = paths.PINNED_ENCODERS / name / encoder.FILE_NAME
    if path.exists():
        return encoder.read(path).files
    if fetcher.locked:
        problem = f"{path} does not exist, and --locked forbids pinning {name}"
        raise Unavailable(problem, f"Run `vdrfreeze encoder check {name}` first.")
    spec, _ = families.find(name)
    requests = {}
    for role, file in spec.files.items():
        listing = fetcher.listing(file.source or Source(folder=str(families.BUILT_IN)))
        if file.path not in listing.entries:
            problem = f"{listing.source} has no {file.path}"
            raise Unavailable(problem, "Use `vdrfreeze encoder export`.", list(listing.entries))
        requests[role] = FileRequest(listing.source, listing.entries[file.path])
    pins = fetcher.fetch(list(requests.values()))
    pinned = {
        role: EncoderFile(file.entry.path, file.source, pins[file].sha256, pins[file].size)
        for role, file in requests.items()
    }
    if fetcher.writes_pins:
        encoder.write(path, replace(spec, files=pinned))
        fetcher.store.keep(path)
        fetcher.reporter.note(f"no hashes were known for {name}, so {path} pins what was fetched")
    return pinned
