"""Brings files into the store, hashing every byte on arrival."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from vdrfreeze import digests, files, limits
from vdrfreeze.errors import CheckFailed, Unavailable
from vdrfreeze.formats.base import Pin, Source
from vdrfreeze.progress import Advance, Reporter, counted
from vdrfreeze.sources import folders
from vdrfreeze.sources.listing import FileRequest, Listing
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.home import Store

if TYPE_CHECKING:
    from vdrfreeze.sources.hub import Hub
    from vdrfreeze.sources.web import Web

LISTED = CacheKeys("hub listing")
FETCHED = CacheKeys("hub file")
GET_THEM = "Fetch them on a connected machine, or adopt a copy with fetch --from DIR."


class Fetcher:
    """Opens a connection only for something that neither the store nor a local copy has."""

    def __init__(self, store: Store, reporter: Reporter, offline: bool) -> None:
        self._store = store
        self._reporter = reporter
        self._offline = offline
        self._copies: dict[Source, Path] = {}
        self._fetched: dict[FileRequest, Pin] = {}

    def use_copy(self, source: Source, folder: Path, is_only_repository: bool) -> Source:
        """Take a remote source's files from the user's folder. Returns what was found there."""
        if source.hub:
            found, root = folders.find_copy(source, folder, is_only_repository)
            self._copies[source] = self._copies[found] = root
            return found
        if source.url:
            self._copies[source] = folder
        return source

    def listing(self, source: Source, refresh: bool = False) -> Listing:
        """List a folder as it is now, or a Hub repository as it was when it was last listed."""
        if root := self._local_root(source):
            return folders.listing(source, root)
        key = LISTED.key(source.kind, source.hub, source.revision)
        if not refresh and (known := self._store.cache.get([key], Listing)):
            return known[key]
        if self._is_offline(source):
            raise Unavailable(f"offline, and the files of {source} are not pinned", GET_THEM)
        listing = self._hub.listing(source)
        self._store.cache.put({key: listing})
        return listing

    def stored(self, wanted: FileRequest) -> Pin | None:
        """Return the file's pin if the store is known to hold it."""
        if wanted in self._fetched:
            return self._fetched[wanted]
        digest = wanted.entry.sha256
        if digest is None and (key := _fetched_key(wanted)):
            digest = self._store.cache.get([key], str).get(key)
        return self._pin(wanted, digest) if digest and self._store.blobs.holds(digest) else None

    def fetch(self, wanted: Sequence[FileRequest]) -> dict[FileRequest, Pin]:
        """Store all of these. If some are out of reach, name them all before fetching any."""
        pins = {item: pin for item in dict.fromkeys(wanted) if (pin := self.stored(item))}
        missing = [item for item in dict.fromkeys(wanted) if item not in pins]
        self._require_reachable(missing)
        size = sum(item.entry.size or 0 for item in missing)
        with self._reporter.stage("Fetching", size if size > limits.MIB else 0, "byte") as advance:
            for item in missing:
                if path := self._local_file(item):
                    pins[item] = self._copy(item, path)
                    advance(item.entry.size or 0)
                else:
                    pins[item] = self._download(item, advance)
        self._fetched |= pins
        return pins

    def _require_reachable(self, missing: Sequence[FileRequest]) -> None:
        remote = [item for item in missing if self._local_file(item) is None]
        absent = [
            item
            for item in remote
            if self._is_offline(item.source)
            or (self._local_root(item.source) and not item.source.url)
        ]
        if absent:
            where = "offline, and " if self._offline else ""
            raise Unavailable(
                f"{where}the store lacks {counted(len(absent), 'file')} that cannot be reached",
                GET_THEM,
                [str(item) for item in absent],
            )
        needed = sum(item.entry.size or 0 for item in remote)
        needed -= sum(path.stat().st_size for path in map(self._partial, remote) if path.exists())
        if needed > (free := shutil.disk_usage(self._store.root).free):
            raise Unavailable(
                f"the downloads need {needed:,} bytes, and {self._store.root} has {free:,} free",
                "Free some space, fetch fewer tasks, or set VDRFREEZE_HOME to a larger disk.",
            )

    def _copy(self, wanted: FileRequest, path: Path) -> Pin:
        digest = digests.of_file(path)
        _require_match(wanted, digest, path)
        blobs = self._store.blobs
        if not blobs.holds(digest) and blobs.put(files.chunks(path)) != digest:
            raise Unavailable(f"{path} changed while it was being read", "Run again.")
        return self._pin(wanted, digest)

    def _download(self, wanted: FileRequest, advance: Advance) -> Pin:
        from filelock import FileLock

        partial = self._partial(wanted)
        shown = 0

        def arrived(size: int) -> None:
            nonlocal shown
            advance(size - shown)
            shown = size
            if wanted.entry.size is not None and size > 2 * wanted.entry.size + limits.MIB:
                raise CheckFailed(f"{wanted} is far larger than its {wanted.entry.size:,} bytes")

        with FileLock(partial.with_suffix(".lock")):
            if pin := self.stored(wanted):  # another process fetched it meanwhile
                return pin
            resumed = partial.exists()
            try:
                digest = self._transfer(wanted, partial, arrived)
            except CheckFailed:
                if not resumed:
                    raise
                digest = self._transfer(wanted, partial, arrived)  # the old part may be at fault
            self._store.blobs.adopt(partial, digest)
        if key := _fetched_key(wanted):
            self._store.cache.put({key: digest})
        return self._pin(wanted, digest)

    def _transfer(self, wanted: FileRequest, partial: Path, arrived: Callable[[int], None]) -> str:
        source, entry = wanted
        try:
            if source.url:
                url = f"{source.url.rstrip('/')}/{quote(entry.path)}"
                self._web.download(url, {}, partial, arrived)
            else:
                self._hub.download(source, entry.path, partial, arrived)
            digest = digests.of_file(partial)
            _require_match(wanted, digest, partial)
        except CheckFailed:
            partial.unlink()
            raise
        return digest

    def _partial(self, wanted: FileRequest) -> Path:
        return self._store.partial(wanted.entry.sha256 or f"{wanted} at {wanted.source.revision}")

    def _pin(self, wanted: FileRequest, digest: str) -> Pin:
        return Pin(wanted.entry.path, digest, self._store.blobs.path(digest).stat().st_size)

    def _local_root(self, source: Source) -> Path | None:
        return self._copies.get(source) or folders.root_of(source)

    def _local_file(self, wanted: FileRequest) -> Path | None:
        root = self._local_root(wanted.source)
        path = folders.file_in(root, wanted.entry.path) if root else None
        return path if path and path.is_file() else None

    def _is_offline(self, source: Source) -> bool:
        hub_is_off = os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "true", "yes")
        return self._offline or (source.hub is not None and hub_is_off)

    @cached_property
    def _web(self) -> "Web":
        from vdrfreeze.sources.web import Web

        return Web(self._reporter)

    @cached_property
    def _hub(self) -> "Hub":
        from vdrfreeze.sources.hub import Hub

        return Hub(self._web)


def _fetched_key(wanted: FileRequest) -> bytes | None:
    """A file at a Hub commit never changes, so the hash that it had can be remembered."""
    source, entry = wanted
    if source.hub and entry.git_id and re.fullmatch("[0-9a-f]{40}", source.revision or ""):
        return FETCHED.key(source.kind, source.hub, source.revision, entry.path, entry.git_id)
    return None


def _require_match(wanted: FileRequest, digest: str, path: Path) -> None:
    entry, size = wanted.entry, path.stat().st_size
    expected, found = f"sha256:{entry.sha256 or digest}", f"sha256:{digest}"
    if entry.sha256 is None and len(entry.git_id or "") == 40:
        hasher = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
        for chunk in files.chunks(path):
            hasher.update(chunk)
        expected, found = f"git:{entry.git_id}", f"git:{hasher.hexdigest()}"
    if expected != found:
        raise CheckFailed(
            f"{wanted} does not match its pin",
            "Nothing was stored or pinned in its place. Try again; if the file still differs, its "
            "source has changed it, and fetch --update accepts the change.",
            [
                f"pinned  {expected}" + (f" ({entry.size:,} bytes)" if entry.size else ""),
                f"fetched {found} ({size:,} bytes)",
            ],
        )
