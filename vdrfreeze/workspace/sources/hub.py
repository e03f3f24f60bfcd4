"""Talks to the Hugging Face Hub: resolves a revision, lists its tree, and downloads a file.

huggingface_hub supplies the user's endpoint and token. Its downloads are not used, because
they check no hash and do not resume across runs.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, urlsplit

import msgspec

from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.base import Digest, Record, Source
from vdrfreeze.workspace.sources.listing import Entry, Listing, without_network
from vdrfreeze.workspace.sources.web import Refused, Web


class _Revision(Record, frozen=True):
    sha: str


class _Lfs(Record, frozen=True):
    oid: str


class _TreeNode(Record, frozen=True):
    """A file or a folder, as the Hub's tree API describes it."""

    type: str
    path: str
    oid: str = ""
    size: int = 0
    lfs: _Lfs | None = None


class Hub:
    """A client of the Hub at the user's endpoint, with the user's token if there is one."""

    def __init__(self, web: Web) -> None:
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        from huggingface_hub import constants, get_token

        self._web = web
        self._endpoint = (os.environ.get("HF_ENDPOINT") or constants.ENDPOINT).rstrip("/")
        token = get_token()
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def listing(self, source: Source) -> Listing:
        """List a repository's files. The listing's source names the commit that was listed."""
        api = f"{self._endpoint}/api/{source.kind}s/{source.hub}"
        entries = {}
        with self._explaining_errors(source):
            response = self._web.get(f"{api}/revision/{_quoted_revision(source)}", self._headers)
            commit = msgspec.json.decode(response.content, type=_Revision).sha
            query: str | None = "recursive=true"
            while query:
                page = self._web.get(f"{api}/tree/{commit}?{query}", self._headers)
                for node in msgspec.json.decode(page.content, type=list[_TreeNode]):
                    if node.type == "file":
                        entries[node.path] = _entry(node)
                # A mirror may leave the Hub's own host in the link, so only its query is followed.
                query = urlsplit(page.links.get("next", {}).get("url", "")).query
        resolved = msgspec.structs.replace(source, revision=commit)
        return Listing(resolved, dict(sorted(entries.items())))

    def download(
        self, source: Source, path: str, partial: Path, on_progress: Callable[[int], None]
    ) -> None:
        """Download one file of a repository into `partial`, resuming as `Web.download` does."""
        url = f"{self._repository_url(source)}/resolve/{_quoted_revision(source)}/{quote(path)}"
        with self._explaining_errors(source):
            self._web.download(url, self._headers, partial, on_progress)

    def _repository_url(self, source: Source) -> str:
        prefix = "datasets/" if source.kind == "dataset" else ""
        return f"{self._endpoint}/{prefix}{source.hub}"

    @contextmanager
    def _explaining_errors(self, source: Source) -> Iterator[None]:
        """Turn a refusal or a malformed response into Unavailable, with advice for the Hub."""
        try:
            yield
        except msgspec.DecodeError as error:
            problem = f"{self._endpoint} does not answer as the Hub does ({error})"
            raise Unavailable(problem, "Check HF_ENDPOINT and any proxy.") from error
        except Refused as error:
            if error.status == 407:
                problem = "the proxy wants a user name and a password"
                advice = "Write its address as http://USER:PASSWORD@HOST:PORT."
            elif error.was_redirected and not error.code:
                problem = f"{error.host}, where the Hub keeps the files of {source.hub}, refuses"
                advice = f"Have your firewall or proxy allow that host. {without_network(source)}"
            elif error.code == "GatedRepo":
                problem = f"{source.hub} is gated"
                advice = f"Accept its terms at {self._repository_url(source)}, and set HF_TOKEN."
            elif error.status in (401, 403):
                problem = f"the Hub refuses access to {source.hub}"
                advice = "Check the name. If the repository is private, set HF_TOKEN."
            else:
                problem = f"the Hub cannot serve {source.hub} at {source.revision or 'main'}"
                advice = f"Check the name and the revision. {without_network(source)}"
            raise Unavailable(problem, advice, [error.problem]) from error


def _quoted_revision(source: Source) -> str:
    return quote(source.revision or "main", safe="")


def _entry(node: _TreeNode) -> Entry:
    """Describe a file by its SHA-256 if it is in LFS, and otherwise by its git blob id."""
    if node.lfs is None:
        return Entry(node.path, node.size, git_id=node.oid)
    # A gated repository hides its hashes from those who have no access.
    if not node.lfs.oid.isalnum():
        return Entry(node.path, node.size)
    return Entry(node.path, node.size, msgspec.convert(node.lfs.oid, Digest))
