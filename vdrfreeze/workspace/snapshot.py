"""Fetches and pins a model's files, with those of its base and of any code that it names.

The library never fetches anything. It is given a folder of these files, and no others.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import msgspec

from vdrfreeze import digests, files, limits, paths
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats import model_pin
from vdrfreeze.formats.base import Pin, Source, convert, require_version
from vdrfreeze.formats.benchmark import SourcedPin
from vdrfreeze.formats.model_pin import BASE, MODEL, ModelPin, Repository
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.progress import counted
from vdrfreeze.workspace import own_code
from vdrfreeze.workspace.sources import folders
from vdrfreeze.workspace.sources.fetcher import Fetcher
from vdrfreeze.workspace.sources.listing import FileRequest
from vdrfreeze.workspace.store.home import Store

ADAPTER_CONFIG = "adapter_config.json"
HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
COMMIT = re.compile(r"[0-9a-f]{40}")
CONFIGURATION = re.compile(r"(.*config[^/\\]*|(.*[/\\])?modules)\.json", re.I | re.S)
# Weights for other runtimes, and what training left behind. No library here reads them.
UNUSED = re.compile(
    r"(onnx|openvino|coreml|runs|checkpoint-\d+)/.*|.*\.(onnx(_data)?|h5|msgpack|ot|gguf|tflite)"
    r"|training_args\.bin|(optimizer|scheduler|rng_state).*\.(pth?|bin)"
)
PLAIN_NAME = re.compile(r"[^\\:\0]*[^\\:\0. ]")  # of a file or a folder, on any system
OTHER_ROLE = re.compile(r"@([\w.-]+)/(.+)", re.S)
STORE = Source(folder="the store")  # stands for the source of a file that only the store has


class Revisions(NamedTuple):
    """Where on the Hub a model and its base are to be looked for. None is the main branch."""

    hub: str
    model: str | None = None
    base: str | None = None


class Snapshot:
    """A model's files, by the role of their repository. Each is fetched when first needed.

    With `pin_path`, they are pinned there once all have been fetched.
    """

    def __init__(
        self,
        fetcher: Fetcher,
        name: str,
        requests: Mapping[str, Sequence[FileRequest]],
        pin_path: Path | None = None,
    ) -> None:
        self.name = name
        self._fetcher = fetcher
        self._requests = requests
        self._pin_path = pin_path
        self.roles = list(requests)
        self._by_path = {
            _path(role, request.entry.path): request
            for role in requests
            for request in requests[role]
        }
        self.paths = sorted(self._by_path)  # as a result's record names the files
        _require_plain_paths(
            name, [_path(r, one.entry.path) for r in requests for one in requests[r]]
        )
        self.sources = {
            role: listed[0].source
            for role, listed in requests.items()
            if listed and listed[0].source.hub
        }

    @cached_property
    def configs(self) -> dict[str, Any]:
        """The parsed configuration files by path, which are fetched before any weights."""
        wanted = {p: request for p, request in self._by_path.items() if CONFIGURATION.fullmatch(p)}
        pins = self._fetcher.fetch(list(wanted.values()))
        return {path: self._parse(path, pins[request]) for path, request in wanted.items()}

    def config(self, path: str) -> dict[str, Any]:
        """Return a configuration file that holds one object, or nothing if there is none."""
        name = f"{self.name}: {path}"
        return convert(self.configs.get(path, {}), dict[str, Any], name, "Restore the file.")

    def card(self) -> str:
        """Return the model's README.md, or nothing if there is none."""
        request = self._by_path.get("README.md")
        if request is None:
            return ""
        path = self._fetcher.store.path_of(self._fetcher.fetch([request])[request])
        name = f"{self.name}: README.md"
        return limits.read_file(path, limits.LOCKFILE_BYTES, name).decode(errors="replace")

    @cached_property
    def pinned(self) -> ModelPin:
        """Every file by its hash. All are now in the store."""
        pins = self._fetcher.fetch(list(self._by_path.values()))
        repositories = {
            role: Repository([pins[request] for request in listed], self.sources.get(role))
            for role, listed in sorted(self._requests.items())
        }
        pinned = ModelPin(1, self.name, repositories)
        if self._pin_path and self._fetcher.writes_pins:
            files.write(self._pin_path, msgspec.toml.encode(pinned))
            self._fetcher.store.keep(self._pin_path)
            self._fetcher.reporter.note(f"{self._pin_path} pins the files of {self.name}")
        return pinned

    @property
    def pins(self) -> list[Pin]:
        """The files as a result's record lists them: those of another repository under @ROLE/."""
        pins = [
            Pin(_path(role, pin.path), pin.sha256, pin.size)
            for role, repository in self.pinned.repositories.items()
            for pin in repository.files
        ]
        return sorted(pins, key=lambda pin: pin.path)

    def on_disk(self, role: str, wanted: re.Pattern[str]) -> tuple[Path, dict[str, str]]:
        """Return a folder with these of a role's files, and their hashes."""
        listed = sorted(self._requests[role], key=lambda request: request.entry.path)
        requests = [request for request in listed if wanted.fullmatch(request.entry.path)]
        if listed and (folder := listed[0].source.folder):
            names = (request.entry.path for request in requests)
            return Path(folder), {name: digests.of_file(Path(folder, name)) for name in names}
        pins = list(map(self._fetcher.fetch(requests).__getitem__, requests))
        return self._fetcher.store.folder_of(pins), {pin.path: pin.sha256 for pin in pins}

    def encode(self) -> bytes:
        """Return the model.toml that pins these files."""
        return msgspec.toml.encode(self.pinned)

    def working_files(self, folder: str, with_code: bool) -> list[Pin]:
        """Lay the files out for the worker: the model in `folder`, and the others by their names.

        An adapter that knows its base by a path on its maker's machine is told where it is here.
        """
        adapter = self.config(ADAPTER_CONFIG)
        declared = str(adapter.get("base_model_name_or_path"))
        is_hub_id = "/" in declared and HUB_ID.fullmatch(declared)
        places = {MODEL: folder, BASE: declared if is_hub_id else "local/base"}
        laid_out = {
            f"{places.get(role) or role.replace('--', '/')}/{pin.path}": pin
            for role, repository in self.pinned.repositories.items()
            for pin in repository.files
            if with_code or not own_code.is_code(pin.path)
        }
        if adapter and not is_hub_id:
            data = json.dumps(adapter | {"base_model_name_or_path": places[BASE]}).encode()
            digest = self._fetcher.store.blobs.put([data])
            laid_out[f"{folder}/{ADAPTER_CONFIG}"] = Pin(ADAPTER_CONFIG, digest, len(data))
        return [Pin(path, pin.sha256, pin.size) for path, pin in sorted(laid_out.items())]

    def _parse(self, path: str, pin: Pin) -> Any:
        name = f"{self.name}: {path}"
        data = limits.read_file(self._fetcher.store.path_of(pin), limits.LOCKFILE_BYTES, name)
        try:
            parsed = json.loads(data)  # with the parser that the libraries use
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{name} is not valid JSON: {error}", "Restore the file.") from error
        require_version([parsed], 0, name)  # which refuses deep nesting
        return parsed


def of_folder(fetcher: Fetcher, name: str, folder: Path) -> Snapshot:
    """Return the files that a folder holds now. A base may be another folder, or on the Hub."""
    requests = {MODEL: _listed(fetcher, Source(folder=str(folder.resolve())))}
    requests |= _needed(fetcher, Snapshot(fetcher, name, requests), None, folder)
    snapshot = Snapshot(fetcher, name, requests)
    if fetcher.locked and snapshot.sources and not _names_commit(snapshot):
        problem = f"{name} needs files from the Hub, and --locked forbids choosing their revision"
        raise Unavailable(problem, f"Give a commit as the revision in its {ADAPTER_CONFIG}.")
    return snapshot


def of_hub(fetcher: Fetcher, name: str, find_revisions: Callable[[], Revisions]) -> Snapshot:
    """Return the files of the model `name` as they are pinned, or as the Hub has them at first."""
    path = pin_path(name)
    if path.exists():
        return of_pin(fetcher, path, name)
    unrevised, _, revision = name.partition("@")
    if revision and pin_path(unrevised).exists():
        pinned = of_pin(fetcher, pin_path(unrevised), unrevised)
        if MODEL in pinned.sources and str(pinned.sources[MODEL].revision).startswith(revision):
            return pinned
    if fetcher.locked:
        problem = f"{path} does not exist, and --locked forbids pinning {name}"
        raise Unavailable(problem, f"Run `vdrfreeze encoder check {name}` first.")
    found = find_revisions()
    source = Source(hub=found.hub, kind="model", revision=found.model)
    requests = {MODEL: _listed(fetcher, source)}
    requests |= _needed(fetcher, Snapshot(fetcher, name, requests), found.base, None)
    return Snapshot(fetcher, name, requests, path)


def of_sources(fetcher: Fetcher, name: str, sources: Mapping[str, Source]) -> Snapshot:
    """Return the files that these sources have now, by role. Nothing pins them."""
    return Snapshot(fetcher, name, {role: _listed(fetcher, one) for role, one in sources.items()})


def of_pin(fetcher: Fetcher, path: Path, expected: str | None = None) -> Snapshot:
    """Return the files that a model.toml pins. Raises BadInput if they are not those `expected`."""
    pinned = model_pin.read_pin(path)
    if expected not in (None, pinned.model):
        problem = f"{path} pins {pinned.model}, and not {expected}"
        raise BadInput(problem, "Rename its folder, and give that folder to use it.")
    return _of_repositories(fetcher, pinned.model, pinned.repositories)


def of_record(store: Store, record: SystemRecord) -> Snapshot:
    """Return the files that a result's record lists, which must be in the store."""
    offline = Fetcher(store, offline=True)
    return _of_repositories(offline, record.name, _repositories(record))


def sourced_files(record: SystemRecord) -> list[SourcedPin]:
    """Return a record's files, with a source for those of the model's own repository if known."""
    source = stated_sources(record).get(MODEL)
    return [(None if OTHER_ROLE.match(pin.path) else source, pin) for pin in record.files]


def pin_path(name: str) -> Path:
    """Return the file that pins the model that --encoder calls `name`."""
    return paths.PINNED_ENCODERS / files.safe_name(name) / model_pin.FILE_NAME


def _path(role: str, path: str) -> str:
    return path if role == MODEL else f"@{role}/{path}"


def _require_plain_paths(name: str, listed: Sequence[str]) -> None:
    """Refuse a path that is repeated or could name another, which would hide a file from checks."""
    odd = [
        path
        for path, count in Counter(listed).items()
        if count > 1 or not all(map(PLAIN_NAME.fullmatch, path.split("/")))
    ]
    if odd:
        raise BadInput(f"{name} has files with ambiguous paths", "Rename them.", odd)


def stated_sources(record: SystemRecord) -> dict[str, Source]:
    """Return the Hub repositories that a record states, by role. It cannot point anywhere else."""
    stated = convert(record.origin.get("sources", {}), dict[str, Source], "the sources", "")
    return {role: source for role, source in stated.items() if source.hub}


def _repositories(record: SystemRecord) -> dict[str, Repository]:
    """Sort a record's files by role."""
    by_role = defaultdict(list)
    for pin in record.files:
        match = OTHER_ROLE.fullmatch(pin.path)
        role, path = match.groups() if match else (MODEL, pin.path)
        if _path(role, path) != pin.path:
            raise BadInput(f"{record.name} cannot have a file called {pin.path}")
        by_role[role].append(Pin(path, pin.sha256, pin.size))
    sources = stated_sources(record)
    return {role: Repository(pins, sources.get(role)) for role, pins in by_role.items()}


def _of_repositories(fetcher: Fetcher, name: str, by_role: Mapping[str, Repository]) -> Snapshot:
    requests = {
        role: [FileRequest.pinned(repository.source or STORE, pin) for pin in repository.files]
        for role, repository in by_role.items()
    }
    return Snapshot(fetcher, name, requests)


def _listed(fetcher: Fetcher, source: Source) -> list[FileRequest]:
    """List a repository's files, but for hidden ones and for weights that would not be read."""
    listing = fetcher.listing(source)
    with_safetensors = {
        PurePosixPath(path).parent for path in listing.entries if path.endswith(".safetensors")
    }
    requests = []
    unused = []
    for path, entry in listing.entries.items():
        name = PurePosixPath(path)
        is_twin = name.parent in with_safetensors and own_code.PICKLED_WEIGHTS.match(name.name)
        if UNUSED.fullmatch(path) or is_twin:
            unused.append(path)
        elif not path.startswith("@") and not any(map(folders.CLUTTER.fullmatch, name.parts)):
            requests.append(FileRequest(listing.source, entry))
    if unused:
        count = counted(len(unused), "file")
        fetcher.reporter.detail(
            f"{source}: leaving out {count} for other uses, such as {unused[0]}"
        )
    return requests


def _needed(
    fetcher: Fetcher, model: Snapshot, base_revision: str | None, folder: Path | None
) -> dict[str, list[FileRequest]]:
    """List the files of an adapter's base, and the code that either takes from elsewhere."""
    requests = {}
    if model.config(ADAPTER_CONFIG):
        requests[BASE] = _listed(fetcher, base_of(model, base_revision, folder))
    configs = model.configs | Snapshot(fetcher, model.name, requests).configs
    for hub in own_code.code_repositories(configs):
        if HUB_ID.fullmatch(hub):
            listed = _listed(fetcher, Source(hub=hub, kind="model"))
            requests[hub.replace("/", "--")] = [r for r in listed if r.entry.path.endswith(".py")]
    return requests


def base_of(model: Snapshot, revision: str | None, folder: Path | None) -> Source:
    """Find an adapter's base. Only an adapter in a `folder` may name another folder."""
    adapter = model.config(ADAPTER_CONFIG)
    base = str(adapter.get("base_model_name_or_path") or "")
    for candidate in (Path(base), folder / base) if folder and base else ():
        if (candidate / "config.json").is_file():
            return Source(folder=str(candidate.resolve()))
    if not HUB_ID.fullmatch(base):
        problem = f"the base of {model.name} is {base!r}, which is no model here or on the Hub"
        raise BadInput(problem, f"Correct base_model_name_or_path in its {ADAPTER_CONFIG}.")
    return Source(hub=base, kind="model", revision=revision or adapter.get("revision"))


def _names_commit(snapshot: Snapshot) -> bool:
    """Say whether a folder's adapter fixes all that it takes from the Hub, by naming a commit."""
    revision = str(snapshot.config(ADAPTER_CONFIG).get("revision"))
    return list(snapshot.sources) == [BASE] and bool(COMMIT.fullmatch(revision))
