"""Brings files into the store, hashing every byte on arrival."""

import hashlib
import netrc
import os
import re
import shutil
import threading
from base64 import b64encode
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from vdrfreeze import digests, files, limits
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable
from vdrfreeze.formats.base import Pin, Source
from vdrfreeze.progress import Advance, counted
from vdrfreeze.workspace.sources import folders
from vdrfreeze.workspace.sources.listing import FileRequest, Listing, without_network
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.store.home import Store

if TYPE_CHECKING:
    from vdrfreeze.workspace.sources.hub import Hub
    from vdrfreeze.workspace.sources.web import Web

LISTING_KEYS = CacheKeys("hub listing")
DIGEST_KEYS = CacheKeys("hub file")
DOWNLOADS_VARIABLE = "VDRFREEZE_DOWNLOADS"
DEFAULT_DOWNLOADS = 8
MAX_DOWNLOADS = 64


class WrongContent(CheckFailed):
    """The file that came for `request` has the SHA-256 `digest`, which is not the expected one."""

    request: FileRequest
    digest: str


class Fetcher:
    """Lists sources, and brings their files into the store.

    It opens a connection only for something that neither the store nor a local copy has.
    """

    writes_pins = True  # whether what it fetched may be pinned in the working folder

    def __init__(self, store: Store, offline: bool, locked: bool = False) -> None:
        self.store = store
        self.reporter = store.reporter
        self.locked = locked  # nothing new may be pinned
        self.offline = offline
        self._copies: dict[Source, Path] = {}
        self._fetched: dict[FileRequest, Pin] = {}

    def use_copy(self, source: Source, folder: Path, is_only_repository: bool) -> Source:
        """Take a remote source's files from the user's `folder` from now on.

        Returns the source, at the revision that the folder holds if that can be told. Raises
        Unavailable if the folder holds no copy of a Hub repository.
        """
        if source.hub:
            found, root = folders.find_copy(source, folder, is_only_repository)
            self._copies[source] = root
            self._copies[found] = root
            return found
        if source.url:
            self._copies[source] = folder
        return source

    def listing(self, source: Source, refresh: bool = False) -> Listing:
        """List a folder as it is now, or a Hub repository as it was when it was last listed.

        With `refresh`, the Hub is asked again. Raises Unavailable if it must be asked and cannot.
        """
        if root := self._local_root(source):
            return folders.listing(source, root)
        key = LISTING_KEYS.key(source.kind, source.hub, source.revision)
        if not refresh:
            cached = self.store.cache.get([key], Listing)
            if cached:
                return cached[key]
        if self._is_offline(source):
            raise Unavailable(
                f"offline, and the files of {source} are not pinned", without_network(source)
            )
        listing = self._hub.listing(source)
        self.store.cache.put({key: listing})
        return listing

    def stored(self, request: FileRequest) -> Pin | None:
        """Return the file's pin if the store is known to hold it, without fetching anything."""
        if request in self._fetched:
            return self._fetched[request]
        digest = request.entry.sha256
        if (digest is None or request.entry.served_sha256) and (key := _digest_key(request)):
            digest = self.store.cache.get_one(key, str) or digest
        if digest and self.store.blobs.holds(digest):
            return self._pin(request, digest)
        return None

    def fetch(self, wanted: Sequence[FileRequest]) -> dict[FileRequest, Pin]:
        """Bring every wanted file into the store, and return the pin of each.

        Before it fetches any, it raises Unavailable if some are out of reach, naming them all, or
        if the disk is too small. Raises CheckFailed if a file does not have its expected hash.
        """
        pins = {}
        missing = []
        for request in dict.fromkeys(wanted):
            if pin := self.stored(request):
                pins[request] = pin
            else:
                missing.append(request)
        remote = [request for request in missing if self._local_file(request) is None]
        self._require_reachable(remote)
        self._require_disk_space(remote)
        size = sum(request.entry.size or 0 for request in missing)
        title = "Fetching" if remote else "Hashing"
        with self.reporter.stage(title, size if size > limits.MIB else 0, "byte") as advance:
            for request in missing:
                if path := self._local_file(request):
                    pins[request] = self._copy(request, path)
                    advance(request.entry.size or 0)
            if remote:
                pins |= self._download_all(remote, advance)
        self._fetched |= pins
        return pins

    def text(self, request: FileRequest, max_bytes: int) -> str:
        """Fetch a small text file, such as a data set's card, and return its content."""
        path = self.store.path_of(self.fetch([request])[request])
        return limits.read_file(path, max_bytes, str(request)).decode("utf-8-sig", "replace")

    def _require_reachable(self, remote: Sequence[FileRequest]) -> None:
        """Raise Unavailable, naming every one of these files that may not be downloaded."""
        unreachable = [request for request in remote if not self._may_download(request.source)]
        if unreachable:
            prefix = "offline, and " if self.offline else ""
            count = counted(len(unreachable), "file")
            raise Unavailable(
                f"{prefix}the store lacks {count} that cannot be reached",
                " ".join(dict.fromkeys(without_network(one.source) for one in unreachable)),
                [str(request) for request in unreachable],
            )

    def _may_download(self, source: Source) -> bool:
        """Return whether a file that is not on this machine may be downloaded from the source.

        A user's copy of a Hub repository replaces the Hub. A copy of a web folder may be partial.
        """
        if self._is_offline(source):
            return False
        return self._local_root(source) is None or bool(source.url)

    def _require_disk_space(self, remote: Sequence[FileRequest]) -> None:
        """Raise Unavailable if what remains to be downloaded does not fit on the store's disk."""
        needed = sum(request.entry.size or 0 for request in remote)
        for partial in map(self._partial_path, remote):
            if partial.exists():
                needed -= partial.stat().st_size
        free = shutil.disk_usage(self.store.root).free
        if needed > free:
            raise Unavailable(
                f"the downloads need {needed:,} bytes, and {self.store.root} has {free:,} free",
                "Free some space, fetch fewer tasks, or set VDRFREEZE_HOME to a larger disk.",
            )

    def _copy(self, request: FileRequest, path: Path) -> Pin:
        """Check a local file against its expected hash, and copy it into the store."""
        digest = digests.of_file(path)
        _require_match(request, digest, path)
        blobs = self.store.blobs
        if not blobs.holds(digest) and blobs.put(files.chunks(path)) != digest:
            raise Unavailable(
                f"{path} changed while it was being read",
                "Run again once nothing is writing to it.",
            )
        return self._pin(request, digest)

    def _download_all(
        self, remote: Sequence[FileRequest], advance: Advance
    ) -> dict[FileRequest, Pin]:
        """Download several files at a time. The first failure stops the others where they are."""
        cancel = self._web.cancel
        display = threading.Lock()

        def advance_in_turn(done: int) -> None:
            with display:
                advance(done)

        pool = ThreadPoolExecutor(_downloads_at_once())
        try:
            started = {pool.submit(self._download, one, advance_in_turn): one for one in remote}
            return {started[download]: download.result() for download in as_completed(started)}
        except BaseException as error:
            cancel.set()
            if not isinstance(error, KeyboardInterrupt):  # which waits for no stalled connection
                pool.shutdown(cancel_futures=True)
                cancel.clear()
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _download(self, request: FileRequest, advance: Advance) -> Pin:
        """Download a file into the store, resuming a partial download if there is one.

        A lock keeps two processes or threads from writing the same partial file.
        """
        from filelock import FileLock

        from vdrfreeze import locks

        partial = self._partial_path(request)
        reported = 0

        def on_progress(size: int) -> None:
            nonlocal reported
            advance(size - reported)
            reported = size
            expected = request.entry.size
            if expected is not None and size > 2 * expected + limits.MIB:
                raise CheckFailed(
                    f"{request} is far larger than its expected {expected:,} bytes",
                    "The download was stopped and discarded. Check the source and any proxy.",
                )

        waiting = f"waiting for another process, perhaps on another host, that fetches {request}"
        with locks.held(FileLock(partial.with_suffix(".lock")), self.reporter, waiting):
            if pin := self.stored(request):  # another process or thread fetched it meanwhile
                advance(request.entry.size or 0)
                return pin
            resumed = partial.exists()
            try:
                digest = self._transfer(request, partial, on_progress)
            except CheckFailed:
                if not resumed:
                    raise
                # The part from an earlier run may be at fault. It is gone now, so start afresh.
                digest = self._transfer(request, partial, on_progress)
            self.store.blobs.adopt(partial, digest)
        if key := _digest_key(request):
            self.store.cache.put({key: digest})
        return self._pin(request, digest)

    def _transfer(
        self, request: FileRequest, partial: Path, on_progress: Callable[[int], None]
    ) -> str:
        """Complete the file `partial`, and return its SHA-256. A failed check deletes it."""
        source, entry = request
        try:
            if source.url:
                url = f"{source.url.rstrip('/')}/{quote(entry.path)}"
                self._web.download(url, _login(url), partial, on_progress)
            else:
                self._hub.download(source, entry.path, partial, on_progress)
            digest = digests.of_file(partial)
            _require_match(request, digest, partial)
        except CheckFailed:
            partial.unlink()
            raise
        return digest

    def _partial_path(self, request: FileRequest) -> Path:
        """Return where a file's download is kept until it is complete: the same on every run."""
        return self.store.partial_path(
            request.entry.sha256 or f"{request} at {request.source.revision}"
        )

    def _pin(self, request: FileRequest, digest: str) -> Pin:
        return Pin(request.entry.path, digest, self.store.blobs.path(digest).stat().st_size)

    def _local_root(self, source: Source) -> Path | None:
        """Return the source's folder on this machine, or the user's copy of it, if any."""
        return self._copies.get(source) or folders.root_of(source)

    def _local_file(self, request: FileRequest) -> Path | None:
        """Return the path at which the file exists on this machine, outside the store, if any."""
        root = self._local_root(request.source)
        if root is None:
            return None
        path = folders.file_in(root, request.entry.path)
        return path if path.is_file() else None

    def _is_offline(self, source: Source) -> bool:
        """Return whether --offline, or for the Hub HF_HUB_OFFLINE, forbids a connection."""
        hub_is_off = os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "true", "yes")
        return self.offline or (source.hub is not None and hub_is_off)

    @cached_property
    def _web(self) -> "Web":
        from vdrfreeze.workspace.sources.web import Web

        return Web(self.reporter)

    @cached_property
    def _hub(self) -> "Hub":
        from vdrfreeze.workspace.sources.hub import Hub

        return Hub(self._web)


def _downloads_at_once() -> int:
    """Return how many files may be downloaded at a time, which the environment may set."""
    text = os.environ.get(DOWNLOADS_VARIABLE) or str(DEFAULT_DOWNLOADS)
    if not re.fullmatch("[0-9]{1,2}", text) or not 1 <= int(text) <= MAX_DOWNLOADS:
        problem = f"{DOWNLOADS_VARIABLE} is {text!r}, which is not from 1 to {MAX_DOWNLOADS}"
        raise BadInput(problem, f"Set it to a number such as {DEFAULT_DOWNLOADS}, or unset it.")
    return int(text)


def _login(url: str) -> dict[str, str]:
    """Return the header for a host's entry in ~/.netrc, since a lockfile holds no password."""
    address = urlsplit(url)
    try:
        entry = netrc.netrc().hosts.get(address.hostname or "")
    except FileNotFoundError:
        return {}
    except netrc.NetrcParseError as error:
        problem = f"{error.filename or '~/.netrc'} cannot be used"
        raise BadInput(problem, "Correct it, and let only its owner read it.") from None
    if entry is None or address.username:
        return {}
    user, _, password = entry
    return {"Authorization": f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"}


def _digest_key(request: FileRequest) -> bytes | None:
    """Return the cache key under which a file's SHA-256 is remembered, or None if it is not.

    The Hub gives no SHA-256 for a file outside LFS, and a wrong one for a few others. But a file
    at a commit never changes, so the hash from its first download holds.
    """
    source, entry = request
    known_by = entry.git_id or entry.served_sha256
    if source.hub and known_by and re.fullmatch("[0-9a-f]{40}", source.revision or ""):
        return DIGEST_KEYS.key(source.kind, source.hub, source.revision, entry.path, known_by)
    return None


def _require_match(request: FileRequest, digest: str, path: Path) -> None:
    """Raise WrongContent unless the file at `path`, whose SHA-256 is `digest`, is the one expected.

    It is compared by SHA-256, or else by git's blob id. With neither known, any content passes.
    """
    entry = request.entry
    size = path.stat().st_size
    expected = f"sha256:{entry.sha256 or digest}"
    found = f"sha256:{digest}"
    if entry.sha256 is None and len(entry.git_id or "") == 40:
        hasher = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
        for chunk in files.chunks(path):
            hasher.update(chunk)
        expected = f"git:{entry.git_id}"
        found = f"git:{hasher.hexdigest()}"
    if expected != found and digest != entry.served_sha256:
        pinned_size = f" ({entry.size:,} bytes)" if entry.size else ""
        error = WrongContent(
            f"{request} does not match its pin",
            "Nothing was stored or pinned in its place. Try again; if the file still differs, "
            "check any mirror or proxy, or get an intact copy from elsewhere.",
            [f"pinned  {expected}{pinned_size}", f"fetched {found} ({size:,} bytes)"],
        )
        error.request = request
        error.digest = digest
        raise error
