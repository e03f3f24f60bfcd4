"""Writes and reads a bundle's bytes: a tar in which each member is its own zstd frame.

Any tool reads that as one tar.zst. For us, damage ends at the next frame. The bytes may be cut
into parts, PATH.001 and so on, which carry no label: a part is told from a neighbour with a
similar name by where the bundle's last frame ends.
"""

import hashlib
import os
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import IO, Any

import zstandard

from vdrfreeze import limits
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable
from vdrfreeze.formats.bundle import INDEX_NAME
from vdrfreeze.workspace.store import part_files
from vdrfreeze.workspace.store.part_files import WHOLE, Stamp

MAGIC = zstandard.FRAME_HEADER
DAMAGE = (zstandard.ZstdError, tarfile.TarError, EOFError)
END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)
MAX_END_FRAME_BYTES = 64
MAX_USUAL_PART = 999  # a longer number is more likely a year or a date
MAX_MISSING_PART = 9999  # the highest that an error names
Member = tuple[str, int, Iterable[bytes]]  # a name, a size and the content


def encode(members: Iterable[Member], threads: int) -> Iterator[bytes]:
    """Yield the bytes of a bundle, which are the same whatever the number of threads."""
    compressor = zstandard.ZstdCompressor(level=3, threads=threads)
    for name, size, chunks in members:
        header = tarfile.TarInfo(name)
        header.size = size
        frame = compressor.compressobj()
        yield frame.compress(header.tobuf(tarfile.GNU_FORMAT))
        yield from map(frame.compress, chunks)
        yield frame.compress(bytes(-size % tarfile.BLOCKSIZE)) + frame.flush()
    yield compressor.compress(END_OF_TAR)


def write(path: Path, chunks: Iterable[bytes], part_size: int | None) -> list[Path]:
    """Write a bundle in place of the earlier one of that name, and return the files written.

    With a `part_size` those are PATH.001 and so on. Wherever this fails or is killed, `parts_of`
    finds the earlier bundle or the new one, whole. `check_destination` runs before any chunk
    is asked for.
    """
    return part_files.replace(path, chunks, part_size, check_destination(path, part_size))


def check_destination(path: Path, part_size: int | None) -> dict[int, Stamp]:
    """Return the files that a new bundle at `path` may replace, by part number.

    An interrupted replacement is finished first. Earlier parts are then read in full, to prove
    that they are parts. The number of new parts is not known yet, so with a `part_size` any other
    file from PATH.001 to PATH.999 raises BadInput. A higher number does once it is reached.
    """
    part_files.finish(path)
    neighbours = part_files.numbered(path)
    old = _proven_parts(neighbours)
    if len(old) == 1 and (path.exists() or not part_size):
        old = {}  # a lone PATH.001 is a whole bundle, so it may as well be the user's copy of one
    if os.path.lexists(path) and (not part_size or starts_bundle([path])):
        old[WHOLE] = path
    stamps = {number: part_files.stamp(file) for number, file in old.items()}
    if part_size:
        usual = [number for number in neighbours if number <= MAX_USUAL_PART]
        part_files.require_replaceable(path, usual, stamps)
    return stamps


def parts_of(given: Path) -> list[Path]:
    """Return a bundle's files in order, given the bundle, its name without a number, or any part.

    Other files with numbered names are passed over. Raises Unavailable if there is no such
    bundle, or if parts are missing before the last one that is there.
    """
    is_numbered = re.fullmatch(r"\.[0-9]{3,}", given.suffix)
    if is_numbered and given.suffix != ".001" and _is_whole_bundle(given):
        return [given]
    is_part = is_numbered and not part_files.name_of(given, 1).exists()
    path = given.with_suffix("") if is_part else given
    parts = part_files.pending_parts(path)
    if parts is None:
        parts = [given] if given.is_file() and not is_part else _expected_parts(path)
        if given.is_file() and given not in parts:
            return [given]
    if not parts:
        raise Unavailable(f"there is no bundle {given}", "Check the path.")
    if missing := [str(part) for part in parts if not part.is_file()]:
        raise Unavailable(
            f"parts of {path} are missing", "Copy all parts into one folder.", missing
        )
    return parts


def is_bundle(given: Path) -> bool:
    """Say whether a path names a bundle, whole or damaged, or one of its parts.

    Only the start is read. Parts may be missing, which `parts_of` will report.
    """
    if given.is_dir():
        return False
    try:
        parts = parts_of(given)
    except Unavailable as error:
        return bool(error.evidence)  # which lists the missing parts
    with parts[0].open("rb") as file:
        is_zstd = file.read(len(MAGIC)) == MAGIC
    try:
        return first_member(parts)[0] == INDEX_NAME
    except DAMAGE:
        return is_zstd


def index_bytes(parts: list[Path]) -> bytes:
    """Return a bundle's index. Raises CheckFailed if it is damaged, or BadInput if it is none."""
    try:
        name, size, content = first_member(parts)
        if name == INDEX_NAME:
            limits.require_at_most(f"the index of {parts[0]}", size, limits.MANIFEST_BYTES, "bytes")
            return b"".join(content)
    except DAMAGE as error:
        if looks_like_bundle(parts):
            raise CheckFailed(f"the start of {parts[0]} is damaged", "Copy it again.") from error
    raise BadInput(f"{parts[0]} is not a bundle", "Give a file that `vdrfreeze pack` wrote.")


def looks_like_bundle(parts: list[Path]) -> bool:
    """Say whether files that cannot be read may be a damaged bundle: a frame starts early on."""
    return MAGIC in _JoinedParts(parts, 0).read(limits.MIB)


def first_member(parts: list[Path]) -> Member:
    """Return a bundle's first member. This, or reading its content, may raise one of DAMAGE."""
    stream = _decompress(parts, 0)
    header = _read_header(stream) or tarfile.TarInfo()
    return header.name, header.size, _read_content(stream, header.size)


def read(parts: list[Path], take: Callable[[str, int, Iterator[bytes]], bool]) -> bool:
    """Offer each member of a bundle to `take` once, and return whether the tar's end was reached.

    `take` reads all of the content, or returns False to have it passed over. After that, or
    after damage, reading goes on at the next frame that starts a new member.
    """
    seen: set[str] = set()
    for start in _frame_starts(parts):
        try:
            stream = _decompress(parts, start)
            while (header := _read_header(stream)) and header.name not in seen:
                seen.add(header.name)
                is_folder = header.isdir() and not header.size
                content = _read_content(stream, header.size)
                if not is_folder and not take(header.name, header.size, content):
                    break
                _read_exactly(stream, -header.size % tarfile.BLOCKSIZE)
            if header is None:
                return True
        except DAMAGE:
            continue
    return False


def _expected_parts(path: Path) -> list[Path]:
    """Return the names from PATH.001 to the bundle's last part, whether or not all are there."""
    found = {
        number: file
        for number, file in part_files.numbered(path).items()
        if file.is_file() and (number == 1 or not _is_whole_bundle(file))
    }
    last = _last_part(found)
    if last is None:  # the end is missing or damaged, which reading will report
        last = max((number for number in found if number <= MAX_USUAL_PART), default=0)
        while last + 1 in found:
            last += 1
    last = min(last, max(len(found), MAX_MISSING_PART))
    return [part_files.name_of(path, number) for number in range(1, last + 1)]


def _proven_parts(neighbours: Mapping[int, Path]) -> dict[int, Path]:
    """Return the files from PATH.001 on that together are exactly one intact bundle, if any are."""
    run = {}
    for number in count(1):
        if number not in neighbours or not neighbours[number].is_file():
            break
        run[number] = neighbours[number]
    last = _last_part(run) or 0
    parts = list(run.values())[:last]
    sizes = {part.stat().st_size for part in parts[:-1]}
    if len(sizes) <= 1 and starts_bundle(parts) and _is_intact(parts):
        return dict(enumerate(parts, 1))
    return {}


def _last_part(found: Mapping[int, Path]) -> int | None:
    """Return the lowest number at which a bundle ends. Its last frame may span parts."""
    tail = b""
    for number, part in found.items():
        tail = (tail + _tail(part))[-MAX_END_FRAME_BYTES:]
        if _ends_bundle(tail):
            return number
    return None


def _is_whole_bundle(path: Path) -> bool:
    return path.is_file() and _ends_bundle(_tail(path)) and starts_bundle([path])


def _tail(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - MAX_END_FRAME_BYTES))
        return file.read()


def _ends_bundle(tail: bytes) -> bool:
    """Say whether these bytes end with the very frame that holds the end of a tar."""
    frame = zstandard.ZstdDecompressor().decompressobj()
    try:
        content = frame.decompress(MAGIC + tail.rpartition(MAGIC)[2])
    except zstandard.ZstdError:
        return False
    return content == END_OF_TAR and frame.eof and not frame.unused_data


def starts_bundle(parts: list[Path]) -> bool:
    """Say whether these files begin as a bundle does."""
    try:
        return all(part.is_file() for part in parts) and first_member(parts)[0] == INDEX_NAME
    except DAMAGE:
        return False


def _is_intact(parts: list[Path]) -> bool:
    """Say whether every blob has the hash that names it, and nothing follows the tar's end."""
    stream = _decompress(parts, 0)
    try:
        while header := _read_header(stream):
            hasher = hashlib.sha256()
            for chunk in _read_content(stream, header.size):
                hasher.update(chunk)
            if header.name not in (INDEX_NAME, f"blobs/{hasher.hexdigest()}"):
                return False
            _read_exactly(stream, -header.size % tarfile.BLOCKSIZE)
        _read_exactly(stream, tarfile.BLOCKSIZE)  # the second of the two empty blocks
        return not stream.read(1)
    except DAMAGE:
        return False


def _decompress(parts: list[Path], start: int) -> Any:
    source: Any = _JoinedParts(parts, start)
    return zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)


def _read_header(stream: IO[bytes]) -> tarfile.TarInfo | None:
    """Read a member's header, or return None at the tar's end.

    Only a plain header is parsed: tarfile itself would follow extensions of any size.
    """
    block = _read_exactly(stream, tarfile.BLOCKSIZE)
    return tarfile.TarInfo.frombuf(block, "utf-8", "replace") if any(block) else None


def _read_content(stream: IO[bytes], size: int) -> Iterator[bytes]:
    for start in range(0, size, limits.MIB):
        yield _read_exactly(stream, min(limits.MIB, size - start))


def _read_exactly(stream: IO[bytes], size: int) -> bytes:
    data = b""
    while len(data) < size:
        more = stream.read(size - len(data))
        if not more:
            raise EOFError
        data += more
    return data


def _frame_starts(parts: list[Path]) -> Iterator[int]:
    """Yield every offset of zstd's magic bytes. Some may lie within a frame's content."""
    joined = _JoinedParts(parts, 0)
    tail = b""
    offset = 0
    while chunk := joined.read(limits.MIB):
        for match in re.finditer(re.escape(MAGIC), tail + chunk):
            yield offset - len(tail) + match.start()
        tail = chunk[1 - len(MAGIC) :]
        offset += len(chunk)


class _JoinedParts:
    """Reads the parts as one file, from an offset on. A read is short only at the very end."""

    def __init__(self, parts: list[Path], offset: int) -> None:
        self._sizes = {part: part.stat().st_size for part in parts}
        self._offset = offset

    def read(self, size: int) -> bytes:
        data = b""
        skip = self._offset
        for part, length in self._sizes.items():
            if skip < length and len(data) < size:
                with part.open("rb") as file:
                    file.seek(skip)
                    data += file.read(size - len(data))
            skip = max(0, skip - length)
        self._offset += len(data)
        return data
