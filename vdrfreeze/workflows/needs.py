"""What the lockfiles and results that a store knows of need from it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vdrfreeze.encoders import families
from vdrfreeze.errors import Unavailable, VdrfreezeError
from vdrfreeze.formats import answers, encoder, lockfile, manifest
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.ranking import PoolPage
from vdrfreeze.workflows import (
    audit_answers,
    gallery,
    packages,
    replay,
    selection,
    signed,
    stored_vectors,
)
from vdrfreeze.workflows.replay import Located
from vdrfreeze.workflows.workspace import Workspace


class Need(NamedTuple):
    kind: str  # "data", "encoders", "vectors" or "pages"
    keeper: str
    located: Located | None = None
    is_required: bool = False  # it was here once, so its absence is damage


class Needs(NamedTuple):
    blobs: dict[str, Need]
    unreadable: list[str]


def pins_of(result: signed.Signed) -> list[Located]:
    """The files from which a result was made, and which the store took in."""
    if result.statement.predicate_type == answers.PREDICATE_TYPE:
        return audit_answers.pins_of(result.claims(answers.Answers))
    if result.statement.predicate_type != manifest.PREDICATE_TYPE:
        return []
    claims = result.retrieval()
    data = [pin for task in claims.tasks for pin in replay.pins_of(task.spec, task.files)]
    return data + (packages.located(claims.system) if claims.system.kind == "package" else [])


def gather(workspace: Workspace) -> Needs:
    """Those in the working folder count too, since git may have brought them."""
    noted = workspace.store.kept()
    patterns = (
        f"lockfiles/*{lockfile.SUFFIX}",
        f"lockfiles/encoders/*/{encoder.FILE_NAME}",
        "manifests/*/",
    )
    nearby = [path.resolve() for pattern in patterns for path in Path().glob(pattern)]
    needs = Needs({}, [])
    for path in dict.fromkeys([*families.built_in().values(), *nearby, *noted]):
        try:
            for digest, need in _needs_of(workspace, path):
                if not needs.blobs.get(digest, need).is_required:
                    needs.blobs[digest] = need._replace(
                        is_required=path in noted and need.kind != "pages"
                    )
        except (VdrfreezeError, OSError) as error:
            needs.unreadable.append(f"{path}: {str(error).splitlines()[0]}")
    return needs


def _needs_of(workspace: Workspace, path: Path) -> Iterator[tuple[str, Need]]:
    if signed.is_signed(path):
        yield from _of_result(workspace, signed.read(path, None))
    elif path.is_file() and path.suffix == ".toml":
        for file in encoder.read(path).all_files:
            if file.sha256:
                pin = Pin(file.path, file.sha256, file.size or 0)
                yield file.sha256, Need("encoders", str(path), (file.source, pin))
    elif path.is_file():
        for task in selection.read_lockfile(path).tasks:
            for located in replay.pins_of(task.spec, task.files):
                yield located[1].sha256, Need("data", str(path), located)


def _of_result(workspace: Workspace, result: signed.Signed) -> Iterator[tuple[str, Need]]:
    keeper, is_retrieval = (
        str(result.folder),
        result.statement.predicate_type == manifest.PREDICATE_TYPE,
    )
    of_encoder = result.retrieval().system.files if is_retrieval else []
    for source, pin in pins_of(result):
        yield pin.sha256, Need("encoders" if pin in of_encoder else "data", keeper, (source, pin))
    tasks = result.retrieval().tasks if is_retrieval else []
    for score in {
        (s.digests.pool, s.digests.query_vectors): s for t in tasks for s in t.results
    }.values():
        drawn = [page.pixels for page in result.lines(score.digests.pool, PoolPage) if page.pixels]
        yield from (
            (blob, Need("pages", keeper)) for blob in gallery.blobs_of(workspace.store, drawn)
        )
        with suppress(Unavailable):  # an imported run has no vectors
            pages, queries = stored_vectors.named_by(workspace, result, score)
            shards = {
                item.shard for item in workspace.shelf.registered([*pages, *queries]).values()
            }
            yield from ((shard, Need("vectors", keeper)) for shard in shards)
