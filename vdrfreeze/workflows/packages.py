"""An encoder package in use: pinned, stored, checked and started."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from vdrfreeze import canonical, version
from vdrfreeze.encoders import checking, families
from vdrfreeze.encoders.base import Package
from vdrfreeze.encoders.running import GPU_BATCH, Runner
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats import encoder, vectors
from vdrfreeze.formats.base import Pin, Source, convert
from vdrfreeze.formats.encoder import EncoderFile, EncoderSpec
from vdrfreeze.formats.manifest import Check
from vdrfreeze.formats.system import SystemRecord, system_id
from vdrfreeze.sources import folders
from vdrfreeze.sources.listing import Entry, FileRequest
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.workflows.encoding import Starter, Unit, require_passed
from vdrfreeze.workflows.selection import LOCKFILES
from vdrfreeze.workflows.workspace import Workspace

PINNED = LOCKFILES / "encoders"


class PackageModel:
    def __init__(self, workspace: Workspace, spec: EncoderSpec, wanted: list[FileRequest]) -> None:
        self._workspace = workspace
        self._wanted = wanted
        self._family = families.FAMILIES[spec.family]
        self.spec = spec
        self.name, self.width = spec.name, spec.width
        self.trained_widths: Sequence[int] | None = [*spec.trained_widths, spec.width]
        self.provider: str | None = workspace.provider
        self.reads: str = self._family.reads

    def needs(self) -> list[FileRequest]:
        return self._wanted

    def record(self) -> SystemRecord:
        spec = self.spec
        own = {"pages": spec.pages, "queries": spec.queries, "trained_widths": spec.trained_widths}
        settings = msgspec.to_builtins(self._shared | own)
        return SystemRecord(
            "package", spec.name, system_id(settings, self.pins), settings, self.pins
        )

    def recipe(self, unit: Unit) -> CacheKeys:
        settings = self.spec.pages if unit == "page" else self.spec.queries
        libraries = version.installed(*self._family.libraries)
        return CacheKeys(
            f"encode {unit}", self._shared, self.pins, settings, self.provider, libraries
        )

    def starter(self) -> Starter:
        pinned = [
            FileRequest.pinned(w.source, p) for w, p in zip(self._wanted, self.pins, strict=True)
        ]
        name, blobs = canonical.digest([self.spec, self.pins]), [pin.sha256 for pin in self.pins]
        return Starter(partial(_started, name, self.spec, pinned), blobs)

    def runner(self) -> Runner:
        """Start the encoder, and check it."""
        workspace, started = self._workspace, families.start(self._package)
        require_passed(self.name, self.check())
        batch = None if workspace.device.gpu is None else GPU_BATCH
        return Runner(started, workspace.threads, batch, workspace.reporter)

    def check(self) -> list[Check]:
        package = dataclasses.replace(self._package, spec=families.for_probes(self.spec))
        with self._workspace.reporter.stage("Checking", 1, "encoder") as advance:
            probed = checking.probe(families.start(package), self.reads)
            advance(1)
        return checking.judge(probed, self.width, self._probes(), families.tolerance(self.spec))

    def tokens(self, query: str) -> list[str]:
        """Spell the tokens that a query's vectors stand for."""
        from vdrfreeze.encoders import tokenizer

        known, prompt = tokenizer.load(self._package.file("tokenizer")), self.spec.queries
        keeps_markers = self.spec.family not in ("ocr", "text-layer")
        encoding = known.encode(
            prompt.prefix + query + prompt.suffix, add_special_tokens=keeps_markers
        )
        return [known.decode([n], skip_special_tokens=False).strip() for n in encoding.ids]

    def pinned_spec(self) -> EncoderSpec:
        """Describe the package by hashes alone, for a store that holds its files."""
        sources = {file.path: file.source for file in self.spec.all_files}
        pinned = {
            p.path: EncoderFile(p.path, sources.get(p.path), p.sha256, p.size) for p in self.pins
        }
        by_role = {role: pinned[file.path] for role, file in self.spec.files.items()}
        others = [file for file in pinned.values() if file not in by_role.values()]
        return replace(self.spec, files=by_role, other_files=others)

    @cached_property
    def pins(self) -> list[Pin]:
        pins = self._workspace.fetcher.fetch(self._wanted)
        return [pins[file] for file in self._wanted]

    def _probes(self) -> list[vectors.Embedding] | None:
        path = self._package.folder / encoder.PROBES_NAME
        if self.name in families.built_in() and not path.exists():
            is_ours = families.find(self.name)[0].files == self.spec.files
            path = checking.PROBES / f"{self.name}.arrow" if is_ours else path
        return vectors.read_items(path) if self.spec.probes and path.exists() else None

    @property
    def _shared(self) -> dict[str, object]:
        """The settings that pages and queries share."""
        spec = self.spec
        roles = {role: file.path for role, file in spec.files.items()}
        half = {"precision": spec.precision} if spec.precision != "float32" else {}
        return {"family": spec.family, "width": spec.width, "roles": roles, **half}

    @cached_property
    def _package(self) -> Package:
        return Package(
            self.spec, self._workspace.store.folder_of(self.pins), self._workspace.device
        )


def named(
    workspace: Workspace, name: str | None, settings: Sequence[str] = (), locked: bool = False
) -> PackageModel:
    """`name` is a built-in encoder or a folder, and a setting is as in `pages.long_side=1024`."""
    name = name or families.DEFAULT
    if name not in families.built_in() and not Path(name).exists() and (PINNED / name).is_dir():
        name = str(PINNED / name)
    spec, folder = families.find(name)
    spec = encoder.with_settings(spec, settings)
    if folder is None and not all(file.sha256 for file in spec.files.values()):
        spec = replace(spec, files=_pinned_files(workspace, name, locked))
    return PackageModel(workspace, spec, _wanted(spec, folder))


def recorded(workspace: Workspace, record: SystemRecord) -> PackageModel:
    """Rebuild the package that a result names. Its files must be in the store."""
    settings = dict(record.settings)
    pinned = {
        pin.path: EncoderFile(pin.path, source, pin.sha256, pin.size)
        for source, pin in located(record)
    }
    roles = convert(settings.pop("roles", None), dict[str, str], "the encoder's roles", "")
    if unpinned := set(roles.values()) - pinned.keys():
        raise BadInput("the encoder has files that are not pinned", evidence=sorted(unpinned))
    spec = convert(
        settings | {"version": 1, "name": record.name, "files": {}}, EncoderSpec, "the encoder", ""
    )
    others = [file for path, file in pinned.items() if path not in roles.values()]
    spec = replace(
        spec, files={role: pinned[path] for role, path in roles.items()}, other_files=others
    )
    return PackageModel(workspace, spec, _wanted(spec, None))


def located(record: SystemRecord) -> list[tuple[Source | None, Pin]]:
    """A result does not say where its encoder's files came from, but we know our own."""
    ours = [file for name in families.built_in() for file in families.find(name)[0].all_files]
    sources = {(file.path, file.sha256): file.source for file in ours}
    return [(sources.get((pin.path, pin.sha256)), pin) for pin in record.files]


def _started(
    name: str, spec: EncoderSpec, wanted: list[FileRequest], workspace: Workspace
) -> Runner:
    if name not in workspace.runners:
        workspace.runners[name] = PackageModel(workspace, spec, wanted).runner()
    return workspace.runners[name]


def _wanted(spec: EncoderSpec, folder: Path | None) -> list[FileRequest]:
    """Every file in a package's folder counts, since a graph may name its weights' file."""
    own = Source(folder=str((folder or families.BUILT_IN).resolve()))
    listed = folders.listing(own, Path(str(own.folder))).entries if folder else {}
    wanted = {
        path: FileRequest(own, entry)
        for path, entry in listed.items()
        if path != encoder.FILE_NAME and not path.lower().endswith(".md")
    }
    for file in spec.all_files:
        size = file.size or listed.get(file.path, Entry("")).size
        wanted[file.path] = FileRequest(file.source or own, Entry(file.path, size, file.sha256))
    if folder and spec.probes and encoder.PROBES_NAME not in wanted:
        raise BadInput(f"{folder} lacks its {encoder.PROBES_NAME}", "Copy the whole package.")
    return [wanted[path] for path in sorted(wanted)]


def _pinned_files(workspace: Workspace, name: str, locked: bool) -> dict[str, EncoderFile]:
    """A built-in encoder with no known hashes obeys those of its first fetch."""
    path = PINNED / name / encoder.FILE_NAME
    if path.exists():
        return encoder.read(path).files
    if locked:
        problem = f"{path} does not exist, and --locked forbids pinning {name}"
        raise Unavailable(problem, f"Run `vdrfreeze encoder check {name}` first.")
    spec, _ = families.find(name)
    wanted = {}
    for role, file in spec.files.items():
        listing = workspace.fetcher.listing(file.source or Source(folder=str(families.BUILT_IN)))
        if file.path not in listing.entries:
            problem = f"{listing.source} has no {file.path}"
            raise Unavailable(problem, "Use `vdrfreeze encoder export`.", list(listing.entries))
        wanted[role] = FileRequest(listing.source, listing.entries[file.path])
    pins = workspace.fetcher.fetch(list(wanted.values()))
    pinned = {
        role: EncoderFile(item.entry.path, item.source, pins[item].sha256, pins[item].size)
        for role, item in wanted.items()
    }
    encoder.write(path, replace(spec, files=pinned))
    workspace.store.keep(path)
    workspace.reporter.note(f"no hashes were known for {name}, so {path} pins what was fetched")
    return pinned
