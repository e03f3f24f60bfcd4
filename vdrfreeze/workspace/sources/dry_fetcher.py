"""A fetcher for --dry-run, which notes what it would download or copy."""

from collections.abc import Sequence
from pathlib import Path

from vdrfreeze import digests, limits
from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.base import Pin
from vdrfreeze.workspace.sources.fetcher import Fetcher
from vdrfreeze.workspace.sources.listing import FileRequest
from vdrfreeze.workspace.store.home import Store


class NotDownloaded(Unavailable):
    """A dry run came to work for which it would have had to download files."""


class DryFetcher(Fetcher):
    """Reads local files where they lie. Give it a store from `open_for_reading`.

    It downloads only listings and, into that temporary store, the small files that say which
    others are needed: a data set's card, and a model's configuration.
    """

    writes_pins = False

    def __init__(self, store: Store, offline: bool, locked: bool) -> None:
        super().__init__(store, offline, locked)
        self.downloads: dict[FileRequest, None] = {}
        self.copied_bytes = 0

    def fetch(self, wanted: Sequence[FileRequest]) -> dict[FileRequest, Pin]:
        remote = [r for r in wanted if not self.stored(r) and self._local_file(r) is None]
        self.downloads |= dict.fromkeys(remote)
        if not all(map(_describes_others, remote)):
            raise NotDownloaded("a dry run downloads nothing")
        return super().fetch(wanted)

    def _copy(self, request: FileRequest, path: Path) -> Pin:
        digest = digests.of_file(path)
        if not self.store.blobs.path(digest).exists():
            self.store.blobs.borrow(path, digest)
            self.copied_bytes += path.stat().st_size
        return self._pin(request, digest)


def _describes_others(request: FileRequest) -> bool:
    path, size = request.entry.path, request.entry.size
    is_configuration = request.source.kind == "model" and path.endswith(".json")
    return (path == "README.md" or is_configuration) and (size or 0) <= limits.SETTINGS_BYTES
