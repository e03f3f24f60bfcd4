"""Sets an ONNX model's subnormal weights to zero. Intel's processors multiply them very slowly.

The processor's own flag for this would also reach our exact arithmetic. The model is a protobuf
message, of which only the few fields below are read.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# For each kind of message that may hold tensors: the fields that lead to them, by number.
LEADS = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
DIMS, DATA_TYPE, FLOAT_DATA, NAME, RAW_DATA, EXTERNAL_DATA = 1, 2, 4, 8, 9, 13  # of a tensor
FLOAT32 = 1
FIXED_BYTES = {1: 8, 5: 4}  # by wire type
SMALLEST_NORMAL = 0x0080_0000
SIGN = 0x8000_0000


class Zeroed(NamedTuple):
    """What to load in place of a model's files."""

    model: bytes | None  # None: the file itself has no subnormal weight
    external: dict[str, NDArray[np.float32]]  # the tensors in other files that had some, by name


def zeroed(path: Path) -> Zeroed:
    """Read a model. Raises ValueError or LookupError if it is malformed."""
    model = bytearray(path.read_bytes())
    is_changed = False
    external = {}
    for tensor in _tensors(memoryview(model), "model"):
        fields = list(_fields(tensor))
        if (DATA_TYPE, FLOAT32) not in fields:
            continue
        values = {number: value for number, value in fields if isinstance(value, memoryview)}
        if EXTERNAL_DATA in values:
            weights = _mapped(path.parent, fields)
            if _zero(weights):
                external[bytes(values[NAME]).decode()] = weights
        elif data := values.get(RAW_DATA) or values.get(FLOAT_DATA):
            is_changed |= _zero(np.frombuffer(data, "<f4"))
    return Zeroed(bytes(model) if is_changed else None, external)


def _zero(weights: NDArray[np.float32]) -> bool:
    bits = weights.reshape(-1).view(np.uint32)
    found = np.flatnonzero((bits & (SIGN - 1)) - 1 < SMALLEST_NORMAL - 1)  # zero wraps round
    bits[found] &= SIGN
    return len(found) > 0


def _mapped(folder: Path, fields: list[tuple[int, int | memoryview]]) -> NDArray[np.float32]:
    """Map a tensor that lies in another file, so that writing changes only our copy."""
    place = {}
    for number, entry in fields:
        if number == EXTERNAL_DATA and isinstance(entry, memoryview):
            key, value = (bytes(part).decode() for _, part in _fields(entry))
            place[key] = value
    location = Path(place["location"])
    if location.is_absolute() or ".." in location.parts:
        raise ValueError(f"its weights are outside the package, in {location}")
    shape = tuple(size for number, size in fields if number == DIMS and isinstance(size, int))
    return np.memmap(folder / location, np.float32, "c", int(place.get("offset", 0)), shape)


def _tensors(message: memoryview, kind: str) -> Iterator[memoryview]:
    if kind == "tensor":
        yield message
        return
    for number, value in _fields(message):
        if number in LEADS[kind] and isinstance(value, memoryview):
            yield from _tensors(value, LEADS[kind][number])


def _fields(message: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    """Yield each field's number, with its integer or its bytes."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        number, wire_type = divmod(tag, 8)
        if wire_type == 0:
            value, at = _varint(message, at)
            yield number, value
            continue
        size, at = _varint(message, at) if wire_type == 2 else (FIXED_BYTES[wire_type], at)
        yield number, message[at : at + size]
        at += size


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise ValueError("it is not an ONNX model")
