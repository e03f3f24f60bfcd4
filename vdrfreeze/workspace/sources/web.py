"""Makes HTTP requests that retry, and downloads that resume, within a run and across runs."""

import ssl
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import httpx2 as httpx
import socksio

from vdrfreeze import private
from vdrfreeze.errors import Unavailable
from vdrfreeze.progress import Reporter
from vdrfreeze.workspace.sources import network

Outcome = TypeVar("Outcome")

RETRY_WAITS = (0.25, 0.5, 1, 2, 4)  # seconds before each retry
PATIENT_WAITS = (8, 15, *[30] * 19)  # and then these, for a host that has served a file's bytes
MAX_WAIT_SECONDS = 310  # the Hub's rate limits last five minutes
RETRYABLE_STATUSES = {408, 429, 500, 502, 503, 504}


class Refused(Unavailable):
    """A server answered with an error that trying again would not mend."""

    def __init__(self, url: str, response: httpx.Response) -> None:
        status = f"{response.status_code} {response.reason_phrase}"
        problem = f"{private.public_url(url)} answered {status}{_route(url, response.url)}"
        super().__init__(problem, "Check the address, your access and any proxy.")
        self.status = response.status_code
        self.code = response.headers.get("X-Error-Code", "")
        self.host = _host(response.url)  # which answered, after any redirects
        self.was_redirected = self.host != _host(httpx.URL(url))


class Cancelled(Exception):
    """A download stopped because `Web.cancel` was set. What has arrived is kept."""


class _TryAgain(Exception):
    """An attempt failed in a way that may pass. `wait` overrides the usual delay, in seconds."""

    def __init__(self, cause: str, request: httpx.Request, wait: float | None = None) -> None:
        super().__init__(cause)
        self.request = request
        self.wait = wait


class Web:
    """An HTTP client that retries transient failures, and raises Unavailable when it gives up.

    Several threads may use it at once.
    """

    def __init__(self, reporter: Reporter) -> None:
        self.cancel = threading.Event()  # while it is set, every download raises Cancelled
        self._reporter = reporter
        self._client = network.client(reporter)
        self._working_hosts: set[str] = set()

    def get(self, url: str, headers: Mapping[str, str]) -> httpx.Response:
        """Return the successful response to a GET request, with its whole body in memory."""

        def attempt() -> httpx.Response:
            response = self._client.get(url, headers=headers)
            _require_success(url, response)
            return response

        return self._retry(url, attempt, lambda: 0)

    def download(
        self,
        url: str,
        headers: Mapping[str, str],
        partial: Path,
        on_progress: Callable[[int], None],
    ) -> None:
        """Download a URL into `partial`, resuming after the bytes that the file already has.

        `on_progress` is called with the file's size as it grows. The server's validator (its ETag
        or date) is kept beside the file, so that the download starts again if the file changed.
        """
        validator = partial.with_suffix(".validator")
        partial.touch()

        def size() -> int:
            return partial.stat().st_size

        def attempt() -> None:
            start = size()
            request_headers = {**headers, "Accept-Encoding": "identity"}
            if start:
                request_headers["Range"] = f"bytes={start}-"
                if validator.exists() and validator.read_text():
                    request_headers["If-Range"] = validator.read_text()
            with self._client.stream("GET", url, headers=request_headers) as response:
                is_partial = response.status_code == 206
                content_range = response.headers.get("Content-Range", "")
                starts_there = content_range.startswith(f"bytes {start}-")
                if response.status_code == 416 or (is_partial and not starts_there):
                    partial.write_bytes(b"")
                    raise _TryAgain("the server cannot resume the download", response.request, 0)
                _require_success(url, response)
                hosts = {_host(step.url) for step in (*response.history, response)}
                with partial.open("ab" if is_partial else "wb") as file:
                    validator.write_text(_validator(response))
                    for chunk in response.iter_bytes():
                        file.write(chunk)
                        self._working_hosts.update(hosts)
                        on_progress(file.tell())
                        if self.cancel.is_set():
                            raise Cancelled

        self._retry(url, attempt, size)
        validator.unlink(missing_ok=True)

    def _retry(
        self, url: str, attempt: Callable[[], Outcome], progress: Callable[[], int]
    ) -> Outcome:
        """Call `attempt` until it succeeds, or until several in a row add nothing to `progress`.

        A host that has never served us is given seconds, since it may be misspelt or blocked. One
        that has is given ten minutes, so that an outage does not end an unattended download.
        """
        failures = 0
        furthest = progress()
        while not self.cancel.is_set():
            try:
                return attempt()
            except httpx.InvalidURL as error:
                problem = f"cannot fetch from an address that is not valid: {error}"
                raise Unavailable(problem, "Check the source's url, or HF_ENDPOINT.") from error
            except (httpx.HTTPError, socksio.SOCKSError, _TryAgain) as error:
                if progress() > furthest:
                    failures = 0
                    furthest = progress()
                failed = _failed_address(url, error)
                cause = str(error) or type(error).__name__  # some errors have no message
                what = f"{private.public_url(url)}: {cause}{_route(url, failed)}"
                if _is_about_a_certificate(error):
                    advice = "If your company inspects traffic, set SSL_CERT_FILE to its PEM file."
                    raise Unavailable(f"cannot fetch {what}", advice) from error
                is_known = _host(failed) in self._working_hosts
                waits = [*RETRY_WAITS, *(PATIENT_WAITS if is_known else ())]
                if failures >= len(waits):
                    raise Unavailable(
                        f"cannot fetch {what}",
                        f"What has arrived is kept. Check that {_host(failed)} can be reached, "
                        "and run again to resume.",
                    ) from error
                wait = waits[failures]
                if isinstance(error, _TryAgain) and error.wait is not None:
                    wait = min(error.wait, MAX_WAIT_SECONDS)
                if wait >= 1:
                    self._reporter.note(f"{what}; trying again in {wait:g} s")
                self.cancel.wait(wait)
                failures += 1
        raise Cancelled


def _failed_address(url: str, error: Exception) -> httpx.URL:
    """Return the address at which a request for `url` failed, after any redirects."""
    with suppress(RuntimeError):  # httpx raises it for an error that has no request
        if isinstance(error, httpx.HTTPError | _TryAgain):
            return error.request.url
    return httpx.URL(url)


def _route(url: str, reached: httpx.URL) -> str:
    """Name the other host and the proxy that a request met. A redirect's signed query is secret."""
    steps = []
    if _host(reached) != _host(httpx.URL(url)):
        steps.append(f"at {_host(reached)}")
    if proxy := network.proxy_for(reached):
        steps.append(f"through the proxy {proxy}")
    return f" ({', '.join(steps)})" if steps else ""


def _host(url: httpx.URL) -> str:
    return url.netloc.decode()


def _is_about_a_certificate(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _require_success(url: str, response: httpx.Response) -> None:
    """Raise _TryAgain for a status that may pass, and Refused for any other failure."""
    if response.status_code in RETRYABLE_STATUSES:
        cause = f"{response.status_code} {response.reason_phrase}"
        raise _TryAgain(cause, response.request, network.requested_wait(response))
    if not response.is_success:
        raise Refused(url, response)


def _validator(response: httpx.Response) -> str:
    """Return what If-Range can compare: a strong ETag, or else the date of the last change."""
    tag = response.headers.get("ETag", "")
    return tag if tag.startswith('"') else response.headers.get("Last-Modified", "")
