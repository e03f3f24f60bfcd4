"""Finds an encoder package: by the name that a user gave, or by a result's record of it."""

from pathlib import Path

from msgspec.structs import replace

from vdrfreeze import paths
from vdrfreeze.encoders import families
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats import encoder
from vdrfreeze.formats.base import Source, convert
from vdrfreeze.formats.benchmark import SourcedPin
from vdrfreeze.formats.encoder import EncoderFile, EncoderSpec
from vdrfreeze.formats.settings import Changes
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.pipeline.text import pp_ocr
from vdrfreeze.sources import folders
from vdrfreeze.sources.fetcher import Fetcher
from vdrfreeze.sources.listing import Entry, FileRequest


def find(name: str) -> tuple[EncoderSpec, Path | None]:
    """Return the spec and any folder of a built-in encoder, a folder, or one that was unpacked."""
    unpacked = paths.PINNED_ENCODERS / name
    is_unpacked = name not in families.built_in() and not Path(name).exists() and unpacked.is_dir()
    return families.find(str(unpacked) if is_unpacked else name)


def named(fetcher: Fetcher, name: str, changes: Changes) -> tuple[EncoderSpec, list[FileRequest]]:
    """Return the spec, with --set applied, and the files of the package that a user named."""
    spec, folder = find(name)
    spec = families.reading_whole(encoder.with_settings(spec, changes))
    if changes:
        families.check_settings(spec)
    if folder is None and not all(file.sha256 for file in spec.files.values()):
        spec = replace(spec, files=_pin_on_first_use(fetcher, name))
    return spec, _file_requests(spec, folder)


def recorded(record: SystemRecord) -> tuple[EncoderSpec, list[FileRequest]]:
    """Return the spec and the files of the package that a result names."""
    settings = dict(record.settings)
    pinned = {
        pin.path: EncoderFile(pin.path, source, pin.sha256, pin.size)
        for source, pin in sourced_files(record)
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


def sourced_files(record: SystemRecord) -> list[SourcedPin]:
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
