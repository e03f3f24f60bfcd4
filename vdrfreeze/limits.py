"""Size caps for outside input, and reading within them. Each cap is far above real benchmarks."""

from pathlib import Path

from vdrfreeze.errors import BadInput

MIB = 1 << 20

NESTING = 64  # of a manifest, a lockfile, a policy or a bundle's index
MANIFEST_BYTES = 256 * MIB  # and a bundle's index
LOCKFILE_BYTES = 64 * MIB
SETTINGS_BYTES = 4 * MIB  # benchmark.toml, encoder.toml, a data set's card, a key
TABLE_BYTES = 2048 * MIB  # a text file that is read whole: questions, qrels, a run, rankings
DOCUMENT_BYTES = 2048 * MIB  # one image, or one member of a zip

DOCUMENT_PAGES = 100_000
PAGE_PIXELS = 700_000_000  # real pages reach 25,000 pixels a side
PAGE_SECONDS = 30  # of processor time, to draw a PDF page; real pages reach 2
DPI = 1200
THREADS = 1024
SWEEP = 1000  # indexes from one --index
GRADE = 100
PREDICTION_CHARACTERS = 200_000  # one answer, or one page of Markdown
WIDTH = 8192  # up to here a dot product of two stored vectors fits 32 bits
PAGE_VECTORS = 32_768


def require_integer(name: str, value: object, minimum: int, maximum: int | None = None) -> None:
    """Raise BadInput unless the argument called `name` is a whole number in this range."""
    if type(value) is not int or value < minimum or (maximum is not None and value > maximum):
        span = f"of {minimum:,} or more" if maximum is None else f"from {minimum:,} to {maximum:,}"
        raise BadInput(f"{name} cannot be {value!r}", f"Give a whole number {span}.")


def require_at_most(what: str, amount: int, limit: int, unit: str) -> None:
    """Raise BadInput if `what`, which has `amount` of `unit`, is past its limit."""
    if amount > limit:
        problem = f"{what} has {amount:,} {unit}, and the limit is {limit:,}"
        raise BadInput(problem, "Check that it is the right file, or make it smaller.")


def read_file(path: Path, limit: int, name: str | None = None) -> bytes:
    """Read a whole file of at most `limit` bytes. Errors call it `name`, if one is given."""
    require_at_most(name or str(path), path.stat().st_size, limit, "bytes")
    with path.open("rb") as file:
        return file.read(limit)
