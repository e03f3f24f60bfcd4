"""Finds the files with which Tesseract reads a language, and pins each like any other model."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from vdrfreeze import digests, files
from vdrfreeze.content.text.tesseract import LATIN_WORDS, SUFFIX
from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.base import Pin, Source
from vdrfreeze.formats.model_pin import MODEL, read_pin
from vdrfreeze.languages import known
from vdrfreeze.workspace import snapshot
from vdrfreeze.workspace.snapshot import Snapshot
from vdrfreeze.workspace.sources.fetcher import Fetcher
from vdrfreeze.workspace.sources.listing import Entry, FileRequest
from vdrfreeze.workspace.store.home import Store

PREFIX = "tesseract:"
VARIABLE = "TESSDATA_PREFIX"
FOLDERS = (  # below the root
    *("usr/share/tesseract-ocr/*/tessdata", "usr/share/tesseract/tessdata"),
    *("usr/share/tessdata", "usr/local/share/tessdata", "opt/homebrew/share/tessdata"),
)


def needed_for(languages: Iterable[str]) -> list[str]:
    """Return the names of the files for those of the languages that PP-OCR cannot read."""
    return list(dict.fromkeys(filter(None, map(known.tesseract_file, languages))))


def snapshots(fetcher: Fetcher, names: Sequence[str]) -> list[Snapshot]:
    """Return these files, and that for Latin words if there is one. A new file is pinned on use.

    Raises Unavailable if one is neither pinned and in the store, nor installed.
    """
    found = [_snapshot(fetcher, name) for name in names]
    if names and LATIN_WORDS not in names:
        with suppress(Unavailable):
            found.append(_snapshot(fetcher, LATIN_WORDS))
    return found


def snapshot_of(fetcher: Fetcher, pin: Pin, pin_path: Path | None = None) -> Snapshot:
    """Return a file that a result names, which must be in the store."""
    return Snapshot(
        fetcher, _name(pin), {MODEL: [FileRequest.pinned(snapshot.STORE, pin)]}, pin_path
    )


def adopt(fetcher: Fetcher, pins: Sequence[Pin]) -> None:
    """Obtain the files that a result names, and pin those of languages that have no pin yet."""
    obtain(fetcher.store, pins)
    for pin in pins:
        if not (path := snapshot.pin_path(_name(pin))).exists():
            _ = snapshot_of(fetcher, pin, path).pinned


def is_at_hand(name: str) -> bool:
    """Say whether a language's file is pinned or installed."""
    return snapshot.pin_path(PREFIX + name).exists() or any(_installed(name + SUFFIX))


def is_pinned(pin: Pin) -> bool:
    """Say whether this is the file that the working folder pins for its language."""
    path = snapshot.pin_path(_name(pin))
    return path.exists() and [one for _, one in read_pin(path).files] == [pin]


def obtain(store: Store, pins: Iterable[Pin]) -> None:
    """Bring these very files into the store if they are installed. Raises Unavailable if not."""
    for pin in pins:
        for path in () if store.blobs.holds(pin.sha256) else _installed(pin.path):
            if digests.of_file(path) == pin.sha256:
                store.blobs.put(files.chunks(path))
        if not store.blobs.holds(pin.sha256):
            problem = f"OCR needs the pinned {pin.path} (sha256:{pin.sha256}), which is not here"
            advice = f"Unpack a bundle that has it, or name a folder that has it in {VARIABLE}."
            raise Unavailable(problem, advice)


def _name(pin: Pin) -> str:
    return PREFIX + Path(pin.path).stem


def _snapshot(fetcher: Fetcher, name: str) -> Snapshot:
    pin_path = snapshot.pin_path(PREFIX + name)
    if pin_path.exists():
        pinned = snapshot.of_pin(fetcher, pin_path)
        obtain(fetcher.store, (pin for _, pin in read_pin(pin_path).files))
        return pinned
    path = next(_installed(name + SUFFIX), None)
    if path is None:
        raise Unavailable(
            f"OCR needs Tesseract's {name}{SUFFIX} for these pages, and it is not installed",
            f"Install it, as with `apt install tesseract-ocr-{name}`, or download it from "
            f"github.com/tesseract-ocr/tessdata_fast to a folder that {VARIABLE} names. If the "
            "pages are in another language, say which with --language.",
        )
    if fetcher.locked:
        problem = f"{pin_path} does not exist, and --locked forbids pinning {path.name}"
        raise Unavailable(problem, "Run it once without --locked.")
    request = FileRequest(Source(folder=str(path.parent)), Entry(path.name, path.stat().st_size))
    return Snapshot(fetcher, PREFIX + name, {MODEL: [request]}, pin_path)


def _installed(file_name: str) -> Iterator[Path]:
    """Yield the copies of a file: in the folder that the variable names, or else where is usual."""
    if named := os.environ.get(VARIABLE):
        folders = [named, f"{named}/tessdata"]
    else:
        folders = [str(one) for form in FOLDERS for one in sorted(Path("/").glob(form))[::-1]]
        if prefix := os.environ.get("CONDA_PREFIX"):
            folders.append(f"{prefix}/share/tessdata")
    return filter(Path.is_file, (Path(folder, Path(file_name).name) for folder in folders))
