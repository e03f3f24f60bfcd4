"""Counts the pages whose end a text model does not read, and the tokens that it loses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

from vdrfreeze.content.text.stored import TextRef
from vdrfreeze.formats.findings import Finding, Findings
from vdrfreeze.progress import counted
from vdrfreeze.workspace.jobs import Job
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.workspace import Workspace

KIND = "cut-pages"
PAGES_PER_WRITE = 64
# Takes a page's text, with the query if the model scores pairs, and gives the tokens not read.
TokenCounter = Callable[[str, str | None], int]


class CounterLoader(Protocol):
    """Loads a model's tokenizer in whichever process has work for it."""

    def blobs(self) -> list[str]:
        """Return the digests of the model's files."""

    def token_counter(self, store: Store, machine: Machine) -> TokenCounter:
        """Return what counts a page's unread tokens."""


class Cutting(NamedTuple):
    """How a model cuts pages. `keys` cover all that can change the counts."""

    loader: CounterLoader
    keys: CacheKeys


class GivenPage(NamedTuple):
    """One page as a model is given it: alone, or as a pair with a query."""

    page: str  # its id
    text: TextRef
    query: str | None = None


def findings(ws: Workspace, cutting: Cutting, readings: Sequence[GivenPage]) -> list[Finding]:
    """Return the finding on the pages that are cut, each with the most that it loses in a pair."""
    keys = [cutting.keys.key(one.text.digest, one.query) for one in readings]
    count = partial(ws.map, CountUnread(cutting.loader))
    items = dict(zip(keys, readings, strict=True))
    known = ws.cached("Counting tokens", "page", count, items, int, PAGES_PER_WRITE)
    lost: dict[str, int] = {}
    for key, reading in zip(keys, readings, strict=True):
        if known[key]:
            lost[reading.page] = max(known[key], lost.get(reading.page, 0))
    tokens = counted(sum(lost.values()), "token")
    cut = Findings({KIND: f"pages too long for the model, which left {tokens} of them unread"})
    cut.add(KIND, *lost)
    return cut.summarise()


@dataclass(frozen=True)
class CountUnread(Job[GivenPage, int]):
    """Tokenizes pages, and gives the number of each one's tokens that the model does not read."""

    loader: CounterLoader
    resource = "encoder"

    def run(self, store: Store, machine: Machine, items: Sequence[GivenPage]) -> Iterator[int]:
        count = self.loader.token_counter(store, machine)
        return (count(one.text.load(store).text, one.query) for one in items)

    def blobs(self, items: Sequence[GivenPage]) -> list[str]:
        return [*self.loader.blobs(), *{one.text.blob for one in items}]
