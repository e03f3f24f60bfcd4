"""Finds files on this machine: in a folder, a Python package, or a copy of a Hub repository."""

import os
import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import msgspec

from vdrfreeze import files
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Source
from vdrfreeze.outputs import marks
from vdrfreeze.workspace.sources.listing import Entry, Listing

CLUTTER = re.compile(r"\..*|~\$.*|__MACOSX|__pycache__|thumbs\.db|desktop\.ini", re.IGNORECASE)
# The hidden names that are known not to be the user's data.
SYSTEM_FILES = re.compile(r"\.(_.*|DS_Store|git.*|cache|ipynb_checkpoints|~lock\..*|vdrfreeze-.*)")
REVIEW_SHEETS = ("samples.jsonl", "to-label.csv")  # from `sample`, and `eval` with no judgments


def root_of(source: Source) -> Path | None:
    """Return the folder of a local source, or None for a remote one."""
    if source.package:
        package, _, inner = source.package.partition("/")
        found = find_spec(package)
        if found is None or found.origin is None:
            raise Unavailable(f"the package {package} is not installed", "Reinstall vdrfreeze.")
        return Path(found.origin).parent / inner
    return Path(source.folder) if source.folder else None


def listing(source: Source, root: Path, with_outputs: bool = False) -> Listing:
    """List every file below `root`, following links, except links that would form a loop.

    Hidden files, and what systems and editors leave behind, are left out. So are the pictures,
    reports and sheets that we wrote, unless `with_outputs`.
    Raises BadInput for a name that is not UTF-8.
    """
    entries = {}
    hidden = []
    outputs = []
    for folder, subfolders, names in os.walk(root, onerror=_raise, followlinks=True):
        here = Path(folder)
        ancestors = {parent.resolve() for parent in (here, *here.parents)}
        hidden += [
            os.fsencode((here / name).relative_to(root).as_posix()).decode(errors="replace")
            for name in (*subfolders, *names)
            if name.startswith(".")
            and not SYSTEM_FILES.fullmatch(name)
            and not files.TEMPORARY.fullmatch(name)
        ]
        subfolders[:] = [
            name
            for name in subfolders
            if not CLUTTER.fullmatch(name)
            and (here / name).resolve() not in ancestors
            and (with_outputs or not _is_review_export(here / name))
        ]
        for name in names:
            if CLUTTER.fullmatch(name):
                continue
            file = here / name
            path = _relative_name(file, root)
            if not with_outputs and _is_output(file):
                outputs.append(path)
            elif file.is_file():
                entries[path] = Entry(path, file.stat().st_size, _hash_in_hub_cache(file))
            elif not file.exists():
                entries[path] = Entry(path)  # a broken link is an error once it is needed
    return Listing(source, dict(sorted(entries.items())), sorted(hidden), sorted(outputs))


def file_in(root: Path, name: str) -> Path:
    """Return the path of a listed file, whose `name` is UTF-8 whatever the locale."""
    return root / os.fsdecode(name.encode())


def find_copy(source: Source, folder: Path, is_only_repository: bool) -> tuple[Source, Path]:
    """Find a Hub repository in a user's `folder`, and return it with the revision that is there.

    The folder may be a Hub cache or part of one, may hold ORG/NAME or NAME, or, when just one
    repository is wanted, may be the copy itself. The second value is the root of the copy.
    Raises Unavailable if there is none.
    """
    repository = str(source.hub)
    cache_name = f"{source.kind}s--{repository.replace('/', '--')}"
    folder = folder.resolve()
    if folder.parent.name == "snapshots" and folder.parent.parent.name == cache_name:
        return msgspec.structs.replace(source, revision=folder.name), folder
    for cache in (folder / "hub" / cache_name, folder / cache_name, folder.parent / cache_name):
        if not cache.is_relative_to(folder):  # the last counts only if it is `folder` itself
            continue
        if snapshot := _find_snapshot(cache, source.revision):
            return msgspec.structs.replace(source, revision=snapshot.name), snapshot
    name = repository.rpartition("/")[2]
    for copy in (folder / repository, folder / name):
        if copy.is_dir():
            return source, copy
    is_cache = any(
        re.match("(dataset|model)s--", path.name)
        for path in (folder, folder.parent.parent, *folder.glob("*"), *folder.glob("hub/*"))
    )
    if folder.name == name or (is_only_repository and not is_cache):
        return source, folder
    raise Unavailable(
        f"{folder} holds no copy of {repository}",
        "Name only the tasks that you have, or fetch without --from.",
        [f"looked for {candidate}" for candidate in (cache_name, repository, name)],
    )


def _relative_name(file: Path, root: Path) -> str:
    """Return a file's path below `root`, as UTF-8 whatever the locale, since it may be an id."""
    try:
        return os.fsencode(file.relative_to(root).as_posix()).decode()
    except UnicodeDecodeError as error:
        raise BadInput(f"the name of {file} is not UTF-8", "Rename the file.") from error


def _find_snapshot(cache: Path, revision: str | None) -> Path | None:
    """Return a cached repository's snapshot of `revision`, or else of main, or its only one."""
    snapshots = {path.name: path for path in cache.glob("snapshots/*")}
    main = cache / "refs" / "main"
    main_revision = main.read_text().strip() if main.is_file() else None
    for candidate in (revision, main_revision):
        if candidate in snapshots:
            return snapshots[candidate]
    if len(snapshots) == 1:
        return next(iter(snapshots.values()))
    return None


def _hash_in_hub_cache(file: Path) -> str | None:
    """Return the SHA-256 that a file in a Hub cache should have, or None for any other file.

    The cache links each LFS file to a blob that is named by its hash.
    """
    target = file.readlink() if file.is_symlink() else file
    is_blob = target.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", target.name)
    return target.name if is_blob else None


def _is_output(path: Path) -> bool:
    """Return whether we wrote a file. One that cannot be read is an error once it is needed."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return marks.is_marked(file)
    return False


def _is_review_export(folder: Path) -> bool:
    """Return whether a folder was written for people to review, and so is no part of a pool."""
    return (folder / ".gitignore").exists() and any((folder / n).exists() for n in REVIEW_SHEETS)


def _raise(error: OSError) -> None:
    raise error
