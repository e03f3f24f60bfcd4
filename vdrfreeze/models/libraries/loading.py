"""Loads a model in a worker process, on whichever machine has work for it, and checks it there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from PIL import Image

from vdrfreeze import canonical
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Pin, Record, convert
from vdrfreeze.formats.manifest import Check
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.models import checking, windows
from vdrfreeze.models.base import require_passed
from vdrfreeze.models.cut_pages import TokenCounter
from vdrfreeze.models.libraries.process import LibraryProcess, interpreter
from vdrfreeze.models.libraries.spec import ModelSettings, Prompts
from vdrfreeze.models.running import Encoder, PageInput, PairsAsPages, Runner
from vdrfreeze.models.windows import Tokenized
from vdrfreeze.workspace.jobs import Job
from vdrfreeze.workspace.machine import GPU_BATCH, Machine
from vdrfreeze.workspace.runtime import devices
from vdrfreeze.workspace.store.home import Store

Page = str | Image.Image
LIBRARY_NAMES = {"st": "sentence-transformers", "mteb": "mteb"}
# The other libraries that can move a model's output.
SUPPORTING = (
    *("sentence-transformers", "transformers", "torch", "torchvision", "peft", "colpali-engine"),
    *("tokenizers", "sentencepiece", "pillow", "timm", "flash-attn", "flash-linear-attention"),
)
INSTALL_ADVICE = (
    "Name an environment that has it with --python PATH, or install the extra: "
    "`uv sync --extra models` or pip install 'vdrfreeze[models]'."
)
NOT_THE_LIBRARYS = ("width", "prompts", "pages.windows", "similarity")


class Environment(Record, frozen=True):
    """The libraries and the device with which a model runs."""

    versions: dict[str, str]
    device: str  # "cpu", "cuda" or "mps"


class Loaded(Record, frozen=True):
    """How a library turned out to run a model."""

    settings: ModelSettings
    attention_kernel: str | None
    similarity: str  # the library's name for the function that compares its vectors
    has_tokenizer: bool
    device: str | None = None  # on which the weights turned out to be


@dataclass(frozen=True)
class LibraryLoader:
    """Loads a model whose files are in the store. `files` has them as the worker is to see them."""

    name: str
    python: str | None
    files: list[Pin]
    folder: str  # the model's own, among the files
    settings: ModelSettings
    environment: Environment | None = None  # the one that every machine must have

    def blobs(self) -> list[str]:
        return [pin.sha256 for pin in self.files]

    def session(self, machine: Machine) -> "Session":
        """Return the machine's worker for this model. One for another model ends first."""
        key = canonical.digest([self.python, self.files, self.folder, self.settings.library])
        if key not in machine.loaded:
            machine.loaded.clear()
            machine.loaded[key] = Session(self, machine)
        session: Session = machine.loaded[key]
        return session

    def ready(self, store: Store, machine: Machine) -> "Session":
        """Return the worker, with the model loaded as `settings` says."""
        session = self.session(machine)
        if self.environment not in (None, session.environment):
            evidence = [f"expected {self.environment}", f"found    {session.environment}"]
            problem = f"the machines that run {self.name} differ"
            raise Unavailable(problem, "Give every node the same environment.", evidence)
        if session.settings is None or session.settings.of_weights() != self.settings.of_weights():
            session.load(self, store)
        session.settings = self.settings
        return session

    def load(self, store: Store, machine: Machine) -> Runner:
        session = self.ready(store, machine)
        if not session.is_checked:
            require_passed(self.name, self.check(store, machine))
            session.is_checked = True
        scores_pairs = self.settings.layout == "cross-encoder"
        encoder: Encoder = PairsAsPages(session.score_pairs) if scores_pairs else session
        in_flight = min(2, machine.threads)
        return Runner(encoder, machine.threads, session.batch_size, machine.reporter, in_flight)

    def token_counter(self, store: Store, machine: Machine) -> TokenCounter:
        return self.ready(store, machine).unread_tokens

    def check(self, store: Store, machine: Machine) -> list[Check]:
        """Run the encoder on the probes, and return the outcome of each check."""
        session = self.ready(store, machine)
        if self.settings.layout == "cross-encoder":
            return session.check_pairs()
        with machine.reporter.stage("Checking", 1, "encoder") as advance:
            probed = checking.probe(session, "pixels" if session.reads_pixels else "text")
            advance(1)
        return checking.check_probes(probed, self.settings.width or 0, None, checking.EXTERNAL)


class Session:
    """A worker process with one model's files. Once loaded, it is an `Encoder` or scores pairs."""

    def __init__(self, loader: LibraryLoader, machine: Machine) -> None:
        self.process = LibraryProcess(
            loader.name, interpreter(loader.python), machine.device_request
        )
        self.settings: ModelSettings | None = None  # of the model that is loaded
        self.is_checked = False  # on the probes
        self._threads = machine.threads
        self._reporter = machine.reporter
        self._scratch: Store | None = None  # holds the worker's directory
        versions = library_versions(self.process, loader.name, loader.settings.library)
        self._device = machine.device_request.partition(":")[0]  # the worker sees no other GPU
        if self._device == "auto":  # PyTorch may have a GPU that onnxruntime cannot use
            has_driver = devices.driver() is not None
            self._device = self.process.call("device").fields["device"] if has_driver else "cpu"
        self.environment = Environment(versions, self._device)
        # On a CPU each input is run alone, so that none can affect another.
        self.batch_size = 1 if self._device == "cpu" else GPU_BATCH

    @property
    def reads_pixels(self) -> bool:
        """Whether the loaded model takes a page as an image."""
        return self.settings is not None and self.settings.reads == "pixels"

    def load(self, loader: LibraryLoader, store: Store, seed: int = 0) -> Loaded:
        """Load the model. Raises BadInput if the library does not take one of the settings."""
        self.settings = None
        self.is_checked = False
        self._scratch = store.scratch()
        asked = {k: v for k, v in loader.settings.as_json().items() if k not in NOT_THE_LIBRARYS}
        with self._reporter.stage("Loading", 1, "model") as advance:
            reply = self.process.call(
                "load",
                directory=str(self._scratch.folder_of(loader.files).resolve()),
                folder=loader.folder,
                settings=asked,
                device=self._device,
                threads=self._threads,
                seed=seed,
            ).fields
            advance(1)
        fixed = ("library", "wrapper", "layout", "remote_code", "arguments")
        found = {name: asked[name] for name in fixed if name in asked} | reply["settings"]
        if refused := [name for name in asked if asked[name] != found.get(name)]:
            raise BadInput(
                f"{loader.name} cannot be run with these settings",
                "Leave them out, or give the values that the model has.",
                [f"{name}={asked[name]!r}, and it has {found.get(name)!r}" for name in refused],
            )
        settings = convert(found, ModelSettings, f"the settings of {loader.name}", "")
        self.settings = replace(settings, width=loader.settings.width)
        return Loaded(
            settings,
            reply["attention_kernel"],
            reply["similarity"],
            reply["has_tokenizer"],
            reply["device"],
        )

    def prepare(self, page: Image.Image | PageInput) -> Page:
        """Return an image as it is, and else the page's text."""
        return page.text.text if isinstance(page, PageInput) else page

    def encode_pages(self, prepared: Sequence[Page]) -> list[Embedding]:
        """Return each page's vectors. A page with no text has none, and so ranks last."""
        filled = [self._windows(page) for page in prepared if page != ""]
        by_page = windows.run_by_page(lambda batch: self._encode(batch, "document"), filled)
        encoded = map(windows.joined, by_page)
        empty = Embedding(np.empty((0, self.settings.width or 0 if self.settings else 0)))
        return [empty if page == "" else next(encoded) for page in prepared]

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        """Return each query's vectors."""
        return self._encode(queries, "query")

    def score_pairs(self, pairs: Sequence[tuple[str, Page]]) -> list[float]:
        """Return a cross-encoder's logit for each query and page, which is its best window's."""
        by_page = [[(query, part) for part in self._windows(page, query)] for query, page in pairs]
        return [float(np.max(scores)) for scores in windows.run_by_page(self._score, by_page)]

    def unread_tokens(self, text: str, query: str | None) -> int:
        """Return the number of a page's tokens that the model does not read."""
        most = self.settings.windows if self.settings else None
        return self._tokenized(text, query).unread(most, self._overlaps)

    @property
    def _task(self) -> str | None:
        return self.settings.task if self.settings else None

    @property
    def _overlaps(self) -> bool:
        return self.settings is None or self.settings.layout != "multi-vector"

    def _windows(self, page: Page, query: str | None = None) -> list[Page]:
        """Return the parts of a page that the model is given, one at a time."""
        if not isinstance(page, str) or self.settings is None or self.settings.windows is None:
            return [page]
        spans = self._tokenized(page, query).spans(self.settings.windows, self._overlaps)
        return [page[start:end] for start, end in spans]

    def _tokenized(self, text: str, query: str | None) -> Tokenized:
        texts = [text] if query is None else [text, query]
        reply = self.process.call("tokenize", texts, is_pair=query is not None, task=self._task)
        offsets, *asked = reply.fields["offsets"]
        limit = self.settings.most_tokens if self.settings else None
        room = max(1, (limit or 0) - reply.fields["overhead"])
        return Tokenized(text, offsets, windows.room_for_page(room, sum(map(len, asked))))

    def _score(self, pairs: Sequence[tuple[str, Page]]) -> list[float]:
        pages = [page for _, page in pairs]
        (scores,) = self.process.call("score", pages, queries=[query for query, _ in pairs]).arrays
        if scores is None or scores.shape != (len(pairs),):
            raise BadInput("the model gives a pair more than one score", "Use a reranker.")
        return [float(score) for score in scores]

    def check_pairs(self) -> list[Check]:
        """Score the probe pairs, and return checks like those of an encoder's vectors."""
        pages = checking.probe_pages("pixels") if self.reads_pixels else checking.TEXTS
        pairs = [(query, page) for query in checking.QUERIES for page in pages]
        return checking.check_pair_scores([self.score_pairs([pair])[0] for pair in pairs])

    def observe(self) -> tuple[list[NDArray[Any]], Prompts]:
        """Return the model's outputs for one fixed query and page, with the prompts that it saw."""
        query = checking.QUERIES[0]
        page = checking.probe_pages("pixels")[0] if self.reads_pixels else checking.TEXTS[0]
        if self.settings and self.settings.layout == "cross-encoder":
            replies = [self.process.call("score", [page], queries=[query])]
        else:
            replies = [
                self.process.call("encode", [query], side="query", task=self._task),
                self.process.call("encode", [page], side="document", task=self._task),
            ]
        outputs = [np.asarray(reply.arrays[0]) for reply in replies]
        return outputs, Prompts(*(reply.fields["prompt"] for reply in replies))

    def _encode(self, inputs: Sequence[Page], side: str) -> list[Embedding]:
        arrays = self.process.call("encode", inputs, side=side, task=self._task).arrays
        if len(arrays) != 2 * len(inputs):
            raise Unavailable(f"the model gave {len(arrays) // 2} outputs for {len(inputs)} inputs")
        return [
            Embedding(
                np.atleast_2d(np.asarray(vectors)),
                None if positions is None else positions.astype(np.float64),
            )
            for vectors, positions in zip(arrays[::2], arrays[1::2], strict=True)
        ]


def library_versions(process: LibraryProcess, name: str, library: str) -> dict[str, str]:
    """Return a worker's versions. Raises Unavailable if it lacks the model's library."""
    needed = LIBRARY_NAMES[library]
    reply = process.call("versions", libraries=[needed, *SUPPORTING])
    versions: dict[str, str] = reply.fields["versions"]
    if needed not in versions:
        raise Unavailable(f"{name} needs {needed}, which {process.python} lacks", INSTALL_ADVICE)
    return versions


@dataclass(frozen=True)
class FindEnvironment(Job[LibraryLoader, Environment]):
    """Asks a machine that runs models for its libraries and its device. It loads nothing."""

    resource = "encoder"

    def run(
        self, store: Store, machine: Machine, items: Sequence[LibraryLoader]
    ) -> Iterator[Environment]:
        return (loader.session(machine).environment for loader in items)

    def blobs(self, items: Sequence[LibraryLoader]) -> list[str]:
        return []
