"""The interface that every kind of model implements."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from vdrfreeze.choices import TextMode
from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.formats import index
from vdrfreeze.formats.base import Pin, Settings, Source
from vdrfreeze.formats.benchmark import SourcedPin
from vdrfreeze.formats.manifest import Check, Manifest
from vdrfreeze.formats.settings import Changes
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.formats.task import Task
from vdrfreeze.models.cut_pages import Cutting
from vdrfreeze.models.forecast import Traffic
from vdrfreeze.models.running import Runner
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.snapshot import Snapshot
from vdrfreeze.workspace.sources.listing import FileRequest
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.timing import Call
from vdrfreeze.workspace.workspace import Workspace

Unit = Literal["page", "query"]
Part = Literal["pixels", "text", "id", "words"]  # words: a PDF's text layer, whatever --text says
Gives = Literal["vector", "vectors", "pair score"]
Layout = Literal["multi-vector", "single-vector", "cross-encoder"]
GIVES: dict[Layout, Gives] = {
    "single-vector": "vector",
    "multi-vector": "vectors",
    "cross-encoder": "pair score",
}
PIXELS: frozenset[Part] = frozenset(["pixels"])
TEXT: frozenset[Part] = frozenset(["text"])


class Loader(Protocol):
    """Loads a model in whichever process has work for it."""

    def blobs(self) -> list[str]:
        """Return the digests of the model's files."""

    def load(self, store: Store, machine: Machine) -> Runner:
        """Return the model, checked and ready to run."""

    def check(self, store: Store, machine: Machine) -> list[Check]:
        """Run the model on the probes, and return the outcome of each check."""


class ModelFiles(NamedTuple):
    """What a bundle carries of a model."""

    name: str
    pins: list[Pin]
    description: bytes  # the TOML file that names them by hash
    loader: Loader | None = None  # which proves them complete. Packing never runs a library

    @classmethod
    def of(cls, snapshot: Snapshot) -> "ModelFiles":
        """Return those of a model that is not a package."""
        return cls(snapshot.name, snapshot.pins, snapshot.encode())


Price = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class Prices(Settings, frozen=True):
    """What a vendor asks, in any one currency."""

    price: Price | None = None  # of a million tokens
    query_price: Price | None = None
    page_price: Price | None = None

    def of(self, sent: Traffic) -> Traffic:
        """Return what would be sent, with its cost if there is any price."""
        rates = (self.price and self.price / 1e6, self.query_price, self.page_price)
        amounts = zip(rates, (sent.tokens, sent.queries, sent.pages), strict=True)
        costs = [rate * amount for rate, amount in amounts if rate is not None]
        return replace(sent, cost=sum(costs) if costs else None)


@dataclass
class CallMeter:
    """What was seen of the calls to a model that may be paid for."""

    prices: Prices | None = None  # None: it counts no tokens
    calls: list[Call] = field(default_factory=list)  # for one query alone, or for a query's pairs
    tokens: defaultdict[Unit, float] = field(default_factory=lambda: defaultdict(float))
    inputs: Counter[Unit] = field(default_factory=Counter)


class Model(ABC):
    """An encoder or a cross-encoder. Its class methods load nothing."""

    name: str
    reads: frozenset[Part]
    gives: Gives
    width: int
    page_vectors = 1  # how many a usual page gets, as an estimate
    trained_widths: Sequence[int] | None = None
    precision: str | None = None  # of its arithmetic, if that is known
    implied_text: TextMode | None = None  # the --text that its name stands for
    runs_here = False  # it is not sent to a cluster
    may_change = False  # under its name, so that a result's record does not prove it the same
    meter: CallMeter | None = None  # None: it runs here for free
    is_listwise = False  # a page's score depends on the others that are reranked with it

    @classmethod
    @abstractmethod
    def is_named_by(cls, given: object) -> bool:
        """Say whether what --encoder or --rerank gave is a model of this kind."""

    @classmethod
    @abstractmethod
    def named(cls, ws: Workspace, given: Any, changes: Changes, reranks: bool | None) -> "Model":
        """Return the model that a user gave, with --set applied.

        `reranks` says which use it is for, if any, so that a wrong one need not be downloaded.
        """

    @classmethod
    @abstractmethod
    def recorded(cls, ws: Workspace, record: SystemRecord, copies: Sequence[Path]) -> "Model":
        """Rebuild the model that a result names, from the store's files or the user's copies."""

    @classmethod
    def located(cls, given: str, folder: Path) -> str:
        """Return a name that a file in `folder` gave, as it would be typed in the working one."""
        return given

    @classmethod
    def takes(cls, given: Any, key: str) -> bool:
        """Say whether the model has a setting of this name."""
        return False

    @classmethod
    def files_named(cls, ws: Workspace, given: Any) -> ModelFiles | None:
        """Fetch the files of the model that a user gave, for a bundle."""
        return None

    @classmethod
    def files_recorded(cls, store: Store, record: SystemRecord) -> ModelFiles | None:
        """Return those of the model that a result names, which must be in the store."""
        return None

    @classmethod
    def sourced_files(cls, record: SystemRecord) -> list[SourcedPin]:
        """Return a record's files, each with its source if that is known."""
        return []

    @classmethod
    def hub_source(cls, record: SystemRecord) -> Source | None:
        """Return the Hub repository that a record states for the model."""
        return None

    @classmethod
    def how_it_ran(cls, record: SystemRecord) -> dict[str, Any]:
        """Return the settings that a published score may differ in, under plain names."""
        return {}

    @classmethod
    def summary(cls, manifest: Manifest) -> str:
        """Describe a result's model in a line."""
        return f"{manifest.system.description} ({manifest.system.name})"

    @classmethod
    def query_tokens(cls, store: Store, record: SystemRecord, query: str) -> list[str]:
        """Return the text of the token that each of a query's vectors stands for, if known."""
        return []

    @abstractmethod
    def record(self) -> SystemRecord:
        """Describe the model for the manifest."""

    @abstractmethod
    def cache_keys(self, unit: Unit, provider: str | None) -> CacheKeys:
        """Return keys that cover everything but the input that can change the output."""

    @abstractmethod
    def loader(self) -> Loader:
        """Return what a worker needs to load the model."""

    @property
    def default_indexes(self) -> Sequence[str]:
        """The indexes without --index. One vector a page leaves clustering nothing to merge."""
        return ["full"] if self.gives == "vector" else index.DEFAULTS

    def required_files(self) -> list[FileRequest]:
        """Return the files to fetch beforehand."""
        return []

    def for_task(self, task: Task) -> "Model":
        """Return the model with a task's own instruction: one object for each instruction."""
        return self

    def cutting(self) -> Cutting | None:
        """Say how the model cuts a long page's text, if it is known to."""
        return None

    def traffic(self, pages: Iterable[str | None], queries: Sequence[str]) -> Traffic | None:
        """Say what would leave this machine for these inputs. None stands for an unread page."""
        return None

    def provider(self, ws: Workspace) -> str | None:
        """Name onnxruntime's provider, if that is what runs the model."""
        return None

    def runs_on(self, ws: Workspace) -> str:
        """Name what runs it."""
        return ws.provider


def require_use(name: str, scores_pairs: bool, reranks: bool | None) -> None:
    """Raise BadInput if an encoder is to rerank, or a cross-encoder to give vectors."""
    if reranks and not scores_pairs:
        advice = "Name a cross-encoder, as in st:cross-encoder/ms-marco-MiniLM-L6-v2."
        raise BadInput(f"{name} gives vectors, and cannot score pairs", advice)
    if reranks is False and scores_pairs:
        advice = (
            "Give it to --rerank. For the mean of an st: model's tokens, add "
            "--set layout=single-vector."
        )
        raise BadInput(f"{name} scores pairs, and gives no vectors", advice)


def require_passed(name: str, checks: Sequence[Check]) -> None:
    """Raise CheckFailed if the encoder called `name` failed any of its checks on the probes."""
    if problems := [f"{check.name}: {line}" for check in checks for line in check.problems]:
        step = "Check its files and any --set. On a GPU, try --device cpu."
        if name.startswith("st:"):
            step = (
                "sentence-transformers may not run it as its makers do. Try mteb: in place of st:, "
                "with its Hub id, or `vdrfreeze encoder export`."
            )
        problem = f"encoder {name} is broken, as two small test pages and queries show"
        raise CheckFailed(problem, f"Nothing was encoded or signed. {step}", problems)
