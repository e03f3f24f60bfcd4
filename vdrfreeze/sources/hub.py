"""The Hugging Face Hub's three calls: resolve a revision, list its tree, and get a file.

huggingface_hub supplies the user's endpoint and token. Its downloads are not used, because
they check no hash and do not resume across runs.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, urljoin, urlsplit

import msgspec

from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.base import Digest, Record, Source
from vdrfreeze.sources.listing import Entry, Listing
from vdrfreeze.sources.web import Refused, Web


class _Revision(Record, frozen=True):
    sha: str


class _Lfs(Record, frozen=True):
    oid: str


class _Node(Record, frozen=True):
    type: str
    path: str
    oid: str = ""
    size: int = 0
    lfs: _Lfs | None = None


class Hub:
    def __init__(self, web: Web) -> None:
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        from huggingface_hub import constants, get_token

        self._web = web
        self._endpoint = (os.environ.get("HF_ENDPOINT") or constants.ENDPOINT).rstrip("/")
        token = get_token()
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def listing(self, source: Source) -> Listing:
        api = f"{self._endpoint}/api/{source.kind}s/{source.hub}"
        entries = {}
        with self._explaining(source):
            answer = self._web.get(f"{api}/revision/{_revision(source)}", self._headers)
            commit = msgspec.json.decode(answer.content, type=_Revision).sha
            url: str | None = f"{api}/tree/{commit}?recursive=true"
            while url:
                # The token goes to the endpoint alone, wherever a page's link points.
                is_ours = urlsplit(url).netloc == urlsplit(self._endpoint).netloc
                page = self._web.get(url, self._headers if is_ours else {})
                for node in msgspec.json.decode(page.content, type=list[_Node]):
                    if node.type == "file":
                        entries[node.path] = _entry(node)
                following = page.links.get("next", {}).get("url")
                url = urljoin(url, following) if following else None
        resolved = msgspec.structs.replace(source, revision=commit)
        return Listing(resolved, dict(sorted(entries.items())))

    def download(
        self, source: Source, path: str, partial: Path, arrived: Callable[[int], None]
    ) -> None:
        url = f"{self._home(source)}/resolve/{_revision(source)}/{quote(path)}"
        with self._explaining(source):
            self._web.download(url, self._headers, partial, arrived)

    def _home(self, source: Source) -> str:
        return f"{self._endpoint}/{'datasets/' if source.kind == 'dataset' else ''}{source.hub}"

    @contextmanager
    def _explaining(self, source: Source) -> Iterator[None]:
        try:
            yield
        except msgspec.DecodeError as error:
            problem = f"{self._endpoint} does not answer as the Hub does ({error})"
            raise Unavailable(problem, "Check HF_ENDPOINT and any proxy.") from error
        except Refused as error:
            if error.code == "GatedRepo":
                problem = f"{source.hub} is gated"
                advice = f"Accept its terms at {self._home(source)}, and set HF_TOKEN."
            elif error.status in (401, 403):
                problem = f"the Hub refuses access to {source.hub}"
                advice = "Check the name. If the repository is private, set HF_TOKEN."
            else:
                problem = f"the Hub cannot serve {source.hub} at {source.revision or 'main'}"
                advice = "If you have a copy, use fetch --from DIR."
            raise Unavailable(problem, advice, [error.problem]) from error


def _revision(source: Source) -> str:
    return quote(source.revision or "main", safe="")


def _entry(node: _Node) -> Entry:
    if node.lfs is None:
        return Entry(node.path, node.size, git_id=node.oid)
    # A gated repository hides its hashes from those who have no access.
    is_hidden = not node.lfs.oid.isalnum()
    return Entry(node.path, node.size, None if is_hidden else msgspec.convert(node.lfs.oid, Digest))
