"""Runs an encoder package: fetches and pins its files, checks it on the probes, and loads it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from vdrfreeze import canonical, version
from vdrfreeze.encoders import checking, families
from vdrfreeze.encoders.base import Package
from vdrfreeze.encoders.running import GPU_BATCH, Runner
from vdrfreeze.formats import encoder, vectors
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.encoder import EncoderFile, EncoderSpec
from vdrfreeze.formats.manifest import Check
from vdrfreeze.formats.system import KindName, SystemRecord, system_id
from vdrfreeze.formats.task import Task
from vdrfreeze.pipeline import forecast
from vdrfreeze.pipeline.embed.cut_pages import Cutting, TokenCounter
from vdrfreeze.pipeline.embed.encode import Unit, require_passed
from vdrfreeze.pipeline.machine import Machine
from vdrfreeze.runtime.graph import CPU
from vdrfreeze.sources.fetcher import Fetcher
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.home import Store


class PackageModel:
    """A `Model` that is an encoder package. Its files are fetched when first needed."""

    uses_onnxruntime = True

    def __init__(self, fetcher: Fetcher, spec: EncoderSpec, files: list[FileRequest]) -> None:
        self._fetcher = fetcher
        self._files = files
        self._family = families.FAMILIES[spec.family]
        self.spec = spec
        self.name = spec.name
        self.width = spec.width
        self.trained_widths: Sequence[int] | None = [*spec.trained_widths, spec.width]
        self.reads: str = self._family.reads
        self.is_dense = spec.family in ("dense-text", "bi-encoder")
        self.page_vectors = 1 if self.is_dense or spec.family == "siglip" else _page_vectors(spec)

    def follow_text(self) -> None:
        """Have an encoder of words read the text that --text chooses. Others do not change."""
        if self.reads == "words":
            self.reads = "text"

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
        kind: KindName = "text-package" if self.reads == "text" else "package"
        return SystemRecord(kind, spec.name, system_id(settings, self.pins), settings, self.pins)

    def cache_keys(self, unit: Unit, provider: str | None) -> CacheKeys:
        settings = self.spec.pages if unit == "page" else self.spec.queries
        libraries = version.installed(*self._family.libraries)
        return CacheKeys(
            f"encode {unit}", self._common_settings(), self.pins, settings, provider, libraries
        )

    def loader(self) -> "PackageLoader":
        return PackageLoader(self.spec, self.pins)

    def for_task(self, task: Task) -> "PackageModel":
        return self

    def cutting(self) -> Cutting | None:
        if not families.cuts_pages(self.spec):
            return None
        return Cutting(self.loader(), CacheKeys("count unread tokens", self.record().id))

    def query_tokens(self, query: str) -> list[str]:
        """Return the text of the token that each of a query's vectors stands for."""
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

    def pinned_spec(self) -> EncoderSpec:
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
        return replace(self.spec, files=by_role, other_files=others, pages=pages)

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
        if key not in machine.loaded_encoders:
            package = Package(self.spec, store.folder_of(self.pins), machine.device)
            loaded = families.start(package)
            require_passed(self.spec.name, self._check(package, machine))
            batch_size = None if machine.device.gpu is None else GPU_BATCH
            runner = Runner(loaded, machine.threads, batch_size, machine.reporter)
            machine.loaded_encoders[key] = runner
        return machine.loaded_encoders[key]

    def token_counter(self, store: Store, machine: Machine) -> TokenCounter:
        return families.token_counter(Package(self.spec, store.folder_of(self.pins), CPU))

    def check(self, store: Store, machine: Machine) -> list[Check]:
        """Run the encoder on the probes, and return the outcome of each check."""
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
