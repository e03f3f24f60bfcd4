"""A bundle's bytes: a tar in which each member is its own zstd frame, perhaps cut into parts.

Any tool reads that as one tar.zst. For us, damage ends at the next frame.
"""

import re
import tarfile
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import IO, Any

import zstandard

from vdrfreeze import files, limits
from vdrfreeze.errors import Unavailable

MAGIC = zstandard.FRAME_HEADER
DAMAGE = (zstandard.ZstdError, tarfile.TarError, EOFError)
Member = tuple[str, int, Iterable[bytes]]  # a name, a size and the content


def encode(members: Iterable[Member], threads: int) -> Iterator[bytes]:
    """The same members give the same bytes, whatever the number of threads."""
    compressor = zstandard.ZstdCompressor(level=3, threads=threads)
    for name, size, chunks in members:
        header = tarfile.TarInfo(name)
        header.size = size
        frame = compressor.compressobj()
        yield frame.compress(header.tobuf(tarfile.GNU_FORMAT))
        yield from map(frame.compress, chunks)
        yield frame.compress(bytes(-size % tarfile.BLOCKSIZE)) + frame.flush()
    yield compressor.compress(bytes(2 * tarfile.BLOCKSIZE))


def write(path: Path, chunks: Iterable[bytes], part_size: int | None) -> list[Path]:
    """With a `part_size`, write PATH.001 and so on. All parts are whole before any is named."""
    unfinished = [files.temporary_in(path.parent)]
    try:
        written = 0
        for data in chunks:
            chunk = memoryview(data)
            while chunk:
                if written == part_size:
                    unfinished.append(files.temporary_in(path.parent))
                    written = 0
                piece = chunk[: part_size - written] if part_size else chunk
                with unfinished[-1].open("ab") as file:
                    written += file.write(piece)
                chunk = chunk[len(piece) :]
        names = [_part(path, n + 1) for n in range(len(unfinished))] if part_size else [path]
        for earlier in (path, *_numbered(path).values()):
            earlier.unlink(missing_ok=True)
        for temporary, name in zip(unfinished, names, strict=True):
            files.publish(temporary, name)
    finally:
        for temporary in unfinished:
            temporary.unlink(missing_ok=True)
    return names


def parts_of(given: Path) -> list[Path]:
    """`given` is a bundle, its name without a part's number, or any part."""
    is_part = re.fullmatch(r"\.\d{3,}", given.suffix)
    if given.is_file() and not is_part:
        return [given]
    path = given.with_suffix("") if is_part else given
    found = _numbered(path)
    if not found:
        raise Unavailable(f"there is no bundle {given}", "Check the path.")
    if missing := [str(_part(path, n)) for n in range(1, min(max(found), 9999)) if n not in found]:
        raise Unavailable(
            f"parts of {path} are missing", "Copy all parts into one folder.", missing
        )
    return [found[number] for number in sorted(found)]


def looks_like_one(parts: list[Path]) -> bool:
    return MAGIC in _Joined(parts, 0).read(limits.MIB)


def first(parts: list[Path]) -> Member:
    header = _header(stream := _stream(parts, 0)) or tarfile.TarInfo()
    return header.name, header.size, _content(stream, header.size)


def read(parts: list[Path], take: Callable[[str, int, Iterator[bytes]], bool]) -> bool:
    """Offer each member once. `take` reads all of it, or returns False to have it passed over.

    After damage or a refusal, reading goes on at the next frame that starts a new member.
    Returns whether the tar's end was reached.
    """
    seen: set[str] = set()
    for start in _frame_starts(parts):
        try:
            stream = _stream(parts, start)
            while (header := _header(stream)) and header.name not in seen:
                seen.add(header.name)
                is_folder = header.isdir() and not header.size
                if not is_folder and not take(
                    header.name, header.size, _content(stream, header.size)
                ):
                    break
                _exactly(stream, -header.size % tarfile.BLOCKSIZE)
            if header is None:
                return True
        except DAMAGE:
            continue
    return False


def _stream(parts: list[Path], start: int) -> Any:
    source: Any = _Joined(parts, start)
    return zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)


def _header(stream: Any) -> tarfile.TarInfo | None:
    """Only a plain header is parsed: tarfile itself would follow extensions of any size."""
    block = _exactly(stream, tarfile.BLOCKSIZE)
    return tarfile.TarInfo.frombuf(block, "utf-8", "replace") if any(block) else None


def _content(stream: Any, size: int) -> Iterator[bytes]:
    for start in range(0, size, limits.MIB):
        yield _exactly(stream, min(limits.MIB, size - start))


def _exactly(stream: IO[bytes], size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := stream.read(size - len(data))):
            raise EOFError
        data += more
    return data


def _frame_starts(parts: list[Path]) -> Iterator[int]:
    joined, tail = _Joined(parts, 0), b""
    for offset in count(0, limits.MIB):
        if not (chunk := joined.read(limits.MIB)):
            return
        for match in re.finditer(re.escape(MAGIC), tail + chunk):
            yield offset - len(tail) + match.start()
        tail = chunk[1 - len(MAGIC) :]


class _Joined:
    """The parts as one file, from an offset on. A read is short only at the very end."""

    def __init__(self, parts: list[Path], offset: int) -> None:
        self._sizes, self._offset = {part: part.stat().st_size for part in parts}, offset

    def read(self, size: int) -> bytes:
        data, skip = b"", self._offset
        for part, length in self._sizes.items():
            if skip < length and len(data) < size:
                with part.open("rb") as file:
                    file.seek(skip)
                    data += file.read(size - len(data))
            skip = max(0, skip - length)
        self._offset += len(data)
        return data


def _part(path: Path, number: int) -> Path:
    return path.with_name(f"{path.name}.{number:03}")


def _numbered(path: Path) -> dict[int, Path]:
    pattern = re.compile(rf"{re.escape(path.name)}\.(\d{{3,}})")
    beside = path.parent.iterdir() if path.parent.is_dir() else ()
    return {int(match[1]): part for part in beside if (match := pattern.fullmatch(part.name))}
