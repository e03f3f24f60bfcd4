"""Reads vectors from .npy, .npz and .safetensors files. Nothing is ever unpickled.

A file holds an array for each id, or else one array with a row for each page or query.
"""

import json
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.vectors import Embedding

SUFFIXES = (".npy", ".npz", ".safetensors")
STACK_NAMES = ("vectors", "embeddings", "embedding", "emb", "arr_0")
ADVICE = (
    "--embeddings takes a folder with pages.parquet and queries.parquet, which have the columns "
    "id, vectors and optionally positions; or with .npz, .npy or .safetensors files of those names."
)
# NumPy has no bfloat16, so its bits are mapped as "V2", and widened a row at a time.
TENSOR_TYPES = {
    "BF16": "V2",
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
}
DAMAGE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error, safetensors.SafetensorError)

Arrays = Mapping[str, Callable[[], NDArray[Any]]]  # loads each array, by its name


def read_ids(path: Path) -> list[str] | int:
    """Return the file's ids in row order, or the number of its rows if it names none."""
    with _opened(path) as arrays:
        stack = _stack_name(arrays)
        if stack is None:
            return list(arrays)
        if unknown := sorted(arrays.keys() - {stack, "ids", "lengths", "positions"}):
            advice = "Beside the vectors, keep only arrays named ids, lengths and positions."
            raise BadInput(f"{path} has arrays of unknown meaning", advice, unknown)
        rows = sum(1 for _ in _rows(arrays, stack, path))
        if "ids" not in arrays:
            return rows
        ids = arrays["ids"]()
        if ids.shape != (rows,) or ids.dtype.kind not in "USiu":
            problem = f"{path} has {rows:,} rows, and ids of shape {ids.shape} and type {ids.dtype}"
            raise BadInput(problem, "Give one string or integer for each row.")
        return [name.decode() if isinstance(name, bytes) else str(name) for name in ids.tolist()]


def read(path: Path) -> Iterator[Embedding]:
    """Yield each row's embedding in order. A single vector becomes a matrix of one token."""
    with _opened(path) as arrays:
        stack = _stack_name(arrays)
        if stack is None:
            yield from (Embedding(_matrix(load(), path)) for load in arrays.values())
            return
        vectors = arrays[stack]()
        positions = arrays["positions"]() if "positions" in arrays else None
        if positions is not None and positions.shape != (*vectors.shape[:-1], 2):
            raise BadInput(f"{path}: the positions are not an x and a y for each vector", ADVICE)
        for row in _rows({**arrays, stack: lambda: vectors}, stack, path):
            places = None if positions is None else _matrix(positions[row], path).astype(float)
            yield Embedding(_matrix(vectors[row], path), places)


def _stack_name(arrays: Arrays) -> str | None:
    """Return the name of the array that holds all rows, or None if each id has its own."""
    return next((name for name in STACK_NAMES if name in arrays), None)


def _rows(arrays: Arrays, stack: str, path: Path) -> Iterator[Any]:
    """Yield the index of each row's vectors in the stack, which is padded, or joined end to end."""
    shape = arrays[stack]().shape
    if len(shape) not in (2, 3):
        advice = "Save (rows, width), or (rows, tokens, width) with zeros as padding."
        raise BadInput(f"{path} holds an array of shape {shape}", advice)
    if "lengths" not in arrays:
        yield from range(shape[0])
        return
    lengths = arrays["lengths"]()
    fits = lengths.ndim == 1 and lengths.dtype.kind in "iu" and lengths.min(initial=0) >= 0
    if fits and len(shape) == 2 and lengths.sum() == shape[0]:
        ends = np.cumsum(lengths).tolist()
        yield from map(slice, [0, *ends[:-1]], ends)
    elif fits and len(shape) == 3 and len(lengths) == shape[0] and (lengths <= shape[1]).all():
        yield from enumerate(map(slice, lengths.tolist()))
    else:
        advice = "Give each row's number of vectors, as an integer."
        raise BadInput(f"{path}: the lengths do not fit vectors of shape {shape}", advice)


def _matrix(array: NDArray[Any], path: Path) -> NDArray[Any]:
    """Return one item's numbers as (tokens, width). A batch of one, as models give, is opened."""
    if array.dtype == np.dtype("V2"):
        array = (array.view("<u2").astype("<u4") << 16).view("<f4")
    if array.dtype.kind not in "fiu":
        raise BadInput(f"{path} holds {array.dtype} where vectors belong", "Save them as floats.")
    return np.atleast_2d(array[0] if array.ndim == 3 and len(array) == 1 else array)


@contextmanager
def _opened(path: Path) -> Iterator[Arrays]:
    """Open a file's arrays for the block, and turn any damage that shows in it into BadInput."""
    try:
        if path.suffix == ".safetensors":
            yield _tensors(path)
            return
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            yield {"vectors": lambda: loaded}
            return
        with loaded:
            yield {name: partial(_member, loaded, name) for name in loaded.files}
    except DAMAGE as error:
        if "pickle" in str(error) or "Python objects" in str(error):
            raise BadInput(
                f"{path} is no plain array, and a pickle is never read, since it can run code",
                "Save each id's own array of floats: numpy.savez(path, **{id: vectors}).",
            ) from error
        raise BadInput(f"{path} is damaged or incomplete: {error}", "Save it again.") from error


def _member(archive: Mapping[str, Any], name: str) -> NDArray[Any]:
    return np.asarray(archive[name])


def _tensors(path: Path) -> Arrays:
    """Map a safetensors file's tensors. The library validates it, but cannot give bfloat16."""
    with safetensors.safe_open(path, "numpy"), path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size))
    header.pop("__metadata__", None)
    data = np.memmap(path, np.uint8, "r")[8 + size :]

    def load(name: str) -> NDArray[Any]:
        tensor = header[name]
        if tensor["dtype"] not in TENSOR_TYPES:
            raise BadInput(f"{path}: {name} is of type {tensor['dtype']}", "Save it as floats.")
        start, stop = tensor["data_offsets"]
        return data[start:stop].view(TENSOR_TYPES[tensor["dtype"]]).reshape(tensor["shape"])

    return {name: partial(load, name) for name in header}
