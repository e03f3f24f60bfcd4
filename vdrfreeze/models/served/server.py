"""One served model's address and key, and its replies, each of which is paid for only once."""

import base64
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Annotated
from urllib.parse import quote

import jmespath
import msgspec
import numpy as np
from numpy.typing import NDArray

from vdrfreeze import digests, limits
from vdrfreeze.benchmarks import sensitive
from vdrfreeze.catalog.identity import PinnedTask
from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.formats.base import Record, Settings
from vdrfreeze.models.served.shapes import SHAPES, Asked, Input, Route
from vdrfreeze.workspace import hosts
from vdrfreeze.workspace.sources.calls import Caller, TooLong
from vdrfreeze.workspace.sources.dry_fetcher import NotDownloaded
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.timing import Call
from vdrfreeze.workspace.workspace import Workspace

REQUEST_BYTES = 12 * limits.MIB  # of images, which base64 makes a third larger
TIMED_REQUESTS = 3
TOKEN = re.compile(r"[A-Za-z]{1,5}|\d{1,3}|\S")
TOKENS_USED = jmespath.compile(
    "usage.total_tokens || usage.prompt_tokens || meta.billed_units.input_tokens"
    " || usageMetadata.promptTokenCount"
)
BROKEN = "Nothing of that reply was stored, and nothing was signed. Check the server."

Item = tuple[Route, Asked, Input]


class Connection(Settings, frozen=True):
    """The settings that say how to reach a server. None is part of a model's identity."""

    url: str | None = None
    key_env: str | None = None
    in_flight: Annotated[int, msgspec.Meta(ge=1, le=256)] = 16
    batch: Annotated[int, msgspec.Meta(ge=1, le=2048)] | None = None  # None: the shape's own
    timeout: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 300


class Reply(Record, frozen=True):
    """What a server gave for one input."""

    shape: list[int] | None  # None: it refused the input as too long
    numbers: bytes = b""  # float32
    tokens: float = 0  # its share of those that the server counted
    words: str = ""  # with which the server refused it

    @property
    def matrix(self) -> NDArray[np.float32]:
        """Its vectors, or its score as a vector of one."""
        return np.atleast_2d(np.frombuffer(self.numbers, "<f4").reshape(self.shape or ()))


def is_served(given: object) -> bool:
    """Say whether a name is that of a served model, such as openai:NAME."""
    return isinstance(given, str) and ":" in given and given.partition(":")[0] in SHAPES


def tokens_in(*texts: Input | None) -> int:
    """Estimate these texts' tokens, on the high side. An image counts as none."""
    return sum(len(TOKEN.findall(text)) for text in texts if isinstance(text, str))


class Server:
    """Calls the server of the model `name`. The name `is_recorded` if a result gave it."""

    def __init__(
        self, ws: Workspace, name: str, connection: Connection, is_recorded: bool = False
    ) -> None:
        self._ws = ws
        self.name = name
        self.shape_name, _, self.model = name.partition(":")
        self.shape = SHAPES[self.shape_name]
        self.connection = connection
        self._is_recorded = is_recorded
        url = connection.url or self.shape.url
        if not self.model or url is None:
            advice = f"Write {self.shape_name}:MODEL, with --set url=http://HOST:PORT."
            raise BadInput(f"{name} needs a model's name and an address", advice)
        self.host = hosts.host_of(url)
        if "?" in url or "#" in url:
            raise BadInput(
                f"the address of {name} has a query",
                "Give only its base, and any key by --set key_env=VARIABLE.",
            )
        self.url = url.rstrip("/")
        self._is_typed = ws.permissions.is_typed and not is_recorded
        if not ws.is_dry:
            hosts.require_allowed(ws.permissions, url, self._is_typed)

    @cached_property
    def caller(self) -> Caller:
        """Sends its requests, with its key."""
        hosts.require_online(self._ws.permissions, self.url)
        if self._ws.is_dry:
            raise NotDownloaded("a dry run sends nothing")
        variable = self._key_variable()
        key = hosts.secret(variable) if variable else ""
        header, form = self.shape.header
        headers = {header: form.format(key)} if key else {}
        return Caller(self._ws.reporter, headers, [key], self.connection.timeout)

    def admit(self, task: PinnedTask) -> None:
        """Raise an error for a sensitive task, unless the user has allowed sending it."""
        sensitive.require_sendable(self._ws, task, self.host, self._is_recorded)

    def address(self, path: str) -> str:
        """Return the address of a route's path."""
        path = path.format(model=quote(self.model, safe=""))
        return re.sub(r"/v\d$", "", self.url) + path if path[0] == "/" else f"{self.url}/{path}"

    def batches(self, items: Iterable[Item]) -> list[list[Item]]:
        """Group items into requests, within the limits of their routes."""
        filling: dict[tuple[Route, Asked], tuple[list[Item], int, int]] = {}
        requests = []
        for route, asked, given in items:
            batch, tokens, size = filling.get((route, asked), ([], 0, 0))
            own = tokens_in(given, asked.query)
            most = 1 if route.inputs == 1 else self.connection.batch or route.inputs
            if (
                len(batch) >= most
                or tokens + own > route.tokens
                or size + len(given) > REQUEST_BYTES
            ):
                batch, tokens, size = [], 0, 0
            if not batch:
                requests.append(batch)
            batch.append((route, asked, given))
            filling[route, asked] = batch, tokens + own, size + len(given)
        return requests

    def replies(
        self,
        items: Sequence[Item],
        cache_keys: CacheKeys | None,
        check: Callable[[Reply], object] = lambda _: None,
        timed: list[Call] | None = None,
    ) -> list[Reply]:
        """Return each item's reply. With `cache_keys`, each that passes `check` is stored.

        Until `timed` has a few, requests are sent alone, and it gets their times.
        """
        keys = {item: _key(cache_keys or CacheKeys("served reply"), item) for item in items}
        known = self._ws.store.cache.get(keys.values(), Reply) if cache_keys else {}

        unsaved: deque[tuple[bytes, Reply]] = deque()
        saving = threading.Lock()

        def send(batch: list[Item], times: list[Call] | None = None) -> None:
            try:
                arrived, seconds = self._call(batch)
                if times is not None:
                    times.append(Call(len(batch), seconds))
                for reply in arrived:
                    check(reply)
            except TooLong as error:
                if len(batch) > 1:
                    send(batch[: len(batch) // 2])
                    send(batch[len(batch) // 2 :])
                    return
                arrived = [Reply(None, words=error.problem)]
            by_key = {keys[item]: reply for item, reply in zip(batch, arrived, strict=True)}
            known.update(by_key)
            unsaved.extend(by_key.items() if cache_keys else ())
            with saving:  # one write takes all that arrived during the last
                if waiting := [unsaved.popleft() for _ in range(len(unsaved))]:
                    self._ws.store.cache.put(dict(waiting))

        if missing := [item for item, key in keys.items() if key not in known]:
            batches = self.batches(missing)
            alone = 0 if timed is None else max(0, TIMED_REQUESTS - len(timed))
            self.caller.each(partial(send, times=timed), batches[:alone], 1)
            self.caller.each(send, batches[alone:], self.connection.in_flight)
        return [known[keys[item]] for item in items]

    def _call(self, batch: Sequence[Item]) -> tuple[list[Reply], float]:
        route, asked, _ = batch[0]
        inputs = [given for *_, given in batch]
        body = {key: value for key, value in route.body(asked, inputs).items() if value is not None}
        document, seconds = self.caller.call(self.address(route.path), body)
        arrays = self._arrays(route, document, len(inputs))
        used = TOKENS_USED.search(document)
        estimates = [tokens_in(given, asked.query) or 1 for given in inputs]
        scale = used / sum(estimates) if type(used) is int else float(isinstance(inputs[0], str))
        return [
            Reply(list(array.shape), array.tobytes(), scale * estimate)
            for array, estimate in zip(arrays, estimates, strict=True)
        ], seconds

    def _arrays(self, route: Route, document: object, count: int) -> list[NDArray[np.float32]]:
        """Return a reply's numbers in the inputs' order. Raises CheckFailed for a fault."""
        values = jmespath.search(route.values, document)
        if not isinstance(values, list) or len(values) != count:
            got = len(values) if isinstance(values, list) else "no"
            raise CheckFailed(f"{self.name} gave {got} outputs for {count} inputs", BROKEN)
        indexes = route.indexes and jmespath.search(route.indexes, document)
        if indexes:
            if any(type(one) is not int for one in indexes) or sorted(indexes) != list(
                range(count)
            ):
                raise CheckFailed(f"{self.name} did not number its outputs as the inputs", BROKEN)
            values = [values[place] for place in np.argsort(indexes)]
        try:
            arrays = [
                np.frombuffer(base64.b64decode(one, validate=True), "<f4")
                if isinstance(one, str)
                else np.array(one, "<f4")
                for one in values
            ]
        except (ValueError, TypeError, OverflowError) as error:
            raise CheckFailed(
                f"{self.name} gave an output that is no array of numbers", BROKEN
            ) from error
        if not all(np.isfinite(one).all() for one in arrays):
            raise CheckFailed(f"{self.name} gave NaN or infinity", BROKEN)
        if (
            not all(one.size and one.ndim <= 2 for one in arrays)
            or len({one.shape[-1:] for one in arrays}) > 1
        ):
            raise CheckFailed(
                f"{self.name} gave vectors that are empty, or differ in width", BROKEN
            )
        return arrays

    def _key_variable(self) -> str | None:
        """Name the variable whose key this host gets. A vendor's own goes only to the vendor."""
        shape = self.shape
        is_vendor = shape.url is not None and self.url.split("/")[:3] == shape.url.split("/")[:3]
        chosen = hosts.remembered_key(self.host) if self._is_recorded else self.connection.key_env
        if chosen is None:
            return shape.key_env if is_vendor else None
        is_foreign = any(chosen == one.key_env for one in SHAPES.values()) and not (
            is_vendor and chosen == shape.key_env
        )
        if not self._is_recorded:
            if is_foreign and not self._is_typed:
                problem = f"a file would send {chosen} to {self.host}, which is not that vendor"
                raise BadInput(problem, "Put this server's key in a variable of its own.")
            hosts.secret(chosen)
            hosts.remember_key(self.host, chosen)
        return chosen


def _key(cache_keys: CacheKeys, item: Item) -> bytes:
    _, asked, given = item
    content = given if isinstance(given, str) else digests.of_bytes(given)
    return cache_keys.key(asked.role, asked.query, type(given).__name__, content)
