"""Calls a served model or a search service: JSON in, JSON out, with retries and no redirect."""

import json
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

import httpx2 as httpx
import jmespath
import socksio

from vdrfreeze import private
from vdrfreeze.errors import Unavailable
from vdrfreeze.progress import Reporter, counted
from vdrfreeze.workspace.sources import network

Item = TypeVar("Item")

FAILURE_WAITS = (0.25, 0.5, 1, 2, 4)  # seconds before each retry. Some 500s are permanent
THROTTLED_WAITS = (0.5, 1, 2, 4, 8, *[15] * 20)  # for a 429 that names no wait
MAX_WAIT_SECONDS = 310  # a server that asks for more has run out of quota
RETRYABLE = (408, 409, 429)  # and every 5xx
MESSAGE = jmespath.compile("error.message || error || detail || message || [0].error.message")
QUIET_SECONDS = 60  # between two notes on a slow server
UNREACHED = "Finished work is kept. Check the address, and run again."
SLOW = "Finished work is kept. For a slow model, --set a longer timeout or a smaller batch."
MESSAGE_LENGTH = 500
TOO_LONG = re.compile(
    r"too (long|large|many tokens)|context[ _](length|size|window)|maximum.*(length|tokens)"
    r"|(less|more|fewer) than \d+ tokens|max(imum)? (allowed )?(tokens|batch size)"
    r"|token.*exceed|exceed.*token",
    re.IGNORECASE,
)


class Rejected(Unavailable):
    """A server answered with an error that trying again does not mend."""

    status = 0


class TooLong(Rejected):
    """A server said that a request, or one of its inputs, is too large."""


class Stopped(Exception):
    """A request was not sent, because another had failed or the user had interrupted."""


class Caller:
    """Sends requests to one host, with headers that may hold `secrets`. Threads may share it."""

    def __init__(
        self, reporter: Reporter, headers: Mapping[str, str], secrets: Sequence[str], timeout: float
    ) -> None:
        self._reporter = reporter
        self._headers = headers
        self._secrets = [secret for secret in secrets if secret]
        self._timeout = timeout
        self._client = network.client(reporter)
        self._stop = threading.Event()
        self._in_flight: set[int] = set()  # the threads that await a reply
        self._not_before = 0.0  # one request that is throttled holds back all the others

    def call(
        self, url: str, body: object = None, params: Mapping[str, Any] | None = None
    ) -> tuple[Any, float]:
        """POST the body, or else GET. Returns the parsed reply, and the seconds that it took."""
        failures = iter(FAILURE_WAITS)
        throttles = iter(THROTTLED_WAITS)
        while not self._stop.wait(max(0, self._not_before - time.monotonic())):
            if time.monotonic() < self._not_before:
                continue
            start = time.perf_counter()
            try:
                response = self._send(httpx.URL(url).copy_merge_params(params or {}), body)
            except (httpx.HTTPError, socksio.SOCKSError) as error:
                cause = self._without_secrets(str(error) or type(error).__name__)
                problem = f"cannot call {private.public_url(url)}: {cause}"
                advice = SLOW if isinstance(error, httpx.ReadTimeout) else UNREACHED
                self._pause(next(failures, None), Unavailable(problem, advice))
                continue
            if response.is_success:
                return self._parsed(url, response), time.perf_counter() - start
            error_of_server = self._rejection(url, response)
            if response.status_code == 429:
                self._hold_back(next(throttles, None), response, error_of_server)
            elif isinstance(error_of_server, TooLong) or not _may_pass(response.status_code):
                raise error_of_server
            else:
                usual = next(failures, None)
                self._pause(usual and (network.requested_wait(response) or usual), error_of_server)
        raise Stopped

    def each(self, work: Callable[[Item], object], items: Sequence[Item], in_flight: int) -> None:
        """Do each item's work, in any order. What is in flight is awaited, even after Ctrl-C."""
        self._stop.clear()
        with ThreadPoolExecutor(in_flight) as pool:
            futures = [pool.submit(work, item) for item in items]
            try:
                pending = set(futures)
                while pending:
                    done, pending = wait(pending, QUIET_SECONDS, FIRST_EXCEPTION)
                    for future in done:
                        future.result()
                    if pending:
                        self._reporter.note(f"waiting for {counted(len(pending), 'request')}")
            except BaseException as error:
                self._stop.set()
                if isinstance(error, KeyboardInterrupt):
                    self._reporter.note(
                        "keeping the replies that are on their way; Ctrl-C again drops them"
                    )
                pool.shutdown(cancel_futures=True)
                raise

    def _send(self, url: httpx.URL, body: object) -> httpx.Response:
        """Send one request. A server may take them in turn, so each ahead of it adds a timeout."""
        self._in_flight.add(threading.get_ident())
        seconds = self._timeout * len(self._in_flight)
        try:
            return self._client.request(
                "GET" if body is None else "POST",
                url,
                json=body,
                headers=self._headers,
                timeout=httpx.Timeout(seconds, connect=min(15, self._timeout)),
                follow_redirects=False,
            )
        finally:
            self._in_flight.remove(threading.get_ident())

    def _pause(self, seconds: float | None, error: Unavailable) -> None:
        """Wait before another attempt, or raise the error if there is to be none."""
        if seconds is None or seconds > MAX_WAIT_SECONDS:
            raise error
        self._stop.wait(seconds)

    def _hold_back(self, usual: float | None, response: httpx.Response, error: Rejected) -> None:
        asked = network.requested_wait(response)
        is_spent = "insufficient_quota" in response.text
        if usual is None or is_spent or (asked or 0) > MAX_WAIT_SECONDS:
            raise error
        seconds = usual if asked is None else asked
        if seconds >= 1 and self._not_before <= time.monotonic():
            self._reporter.note(f"{error.problem}; waiting {seconds:.0f} s")
        self._not_before = max(self._not_before, time.monotonic() + seconds)

    def _parsed(self, url: str, response: httpx.Response) -> Any:
        try:
            return json.loads(response.content)
        except (ValueError, RecursionError):
            problem = f"{private.public_url(url)} did not answer with JSON"
            raise Rejected(problem, "Check the address.", [self._words(response)]) from None

    def _rejection(self, url: str, response: httpx.Response) -> Rejected:
        status = response.status_code
        words = self._words(response)
        problem = f"{private.public_url(url)} answered {status} {response.reason_phrase}"
        advice = "Finished work is kept. Check the model's name, the address and the settings."
        if response.is_redirect:
            words = ""
            advice = "A redirect is never followed. Give the address that it leads to."
        elif status in (401, 403) and not self._secrets:
            advice = "No key was sent. Name its variable, by --set key_env= or in `headers`."
        elif status in (401, 403):
            advice = "Check the key, and the name of the variable that holds it."
        elif _may_pass(status):
            advice = "Finished work is kept. Run again to resume."
        is_too_long = status == 413 or (status in (400, 422, 500) and TOO_LONG.search(words))
        error = (TooLong if is_too_long else Rejected)(
            f"{problem}: {words}" if words else problem, advice
        )
        error.status = status
        return error

    def _words(self, response: httpx.Response) -> str:
        """Return the server's own message, on one line."""
        message = response.text
        with suppress(ValueError, RecursionError):
            message = str(MESSAGE.search(json.loads(message)) or message)
        return " ".join(self._without_secrets(message).split())[:MESSAGE_LENGTH]

    def _without_secrets(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, private.HIDDEN)
        return private.SECRETS.sub(private.HIDDEN, text)


def _may_pass(status: int) -> bool:
    return status in RETRYABLE or (status >= 500 and status != 501)
