"""Makes HTTP requests that retry, and downloads that resume, within a run and across runs."""

import math
import os
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import httpx2 as httpx

from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.progress import Reporter
from vdrfreeze.version import VERSION

Outcome = TypeVar("Outcome")

TIMEOUT_VARIABLE = "HF_HUB_DOWNLOAD_TIMEOUT"
DEFAULT_TIMEOUT_SECONDS = 60
RETRY_WAITS = (0.25, 0.5, 1, 2, 4)  # seconds before each retry
MAX_WAIT_SECONDS = 310  # the Hub's rate limits last five minutes
RETRYABLE_STATUSES = {408, 429, 500, 502, 503, 504}


class Refused(Unavailable):
    """The server answered with an error that trying again would not mend."""

    def __init__(self, url: str, response: httpx.Response) -> None:
        status = f"{response.status_code} {response.reason_phrase}"
        super().__init__(f"{url} answered {status}", "Check the address and your access.")
        self.status = response.status_code
        self.code = response.headers.get("X-Error-Code", "")


class _TryAgain(Exception):
    """An attempt failed in a way that may pass. `wait` overrides the usual delay, in seconds."""

    def __init__(self, cause: str, wait: float | None = None) -> None:
        super().__init__(cause)
        self.wait = wait


class Web:
    """An HTTP client that retries transient failures, and raises Unavailable when it gives up."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._client = httpx.Client(
            follow_redirects=True,  # httpx drops Authorization when the host changes
            timeout=httpx.Timeout(_timeout(), connect=15),
            headers={"User-Agent": f"vdrfreeze/{VERSION}"},
        )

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
                    raise _TryAgain("the server cannot resume the download", wait=0)
                _require_success(url, response)
                with partial.open("ab" if is_partial else "wb") as file:
                    validator.write_text(_validator(response))
                    for chunk in response.iter_bytes():
                        file.write(chunk)
                        on_progress(file.tell())

        self._retry(url, attempt, size)
        validator.unlink(missing_ok=True)

    def _retry(
        self, url: str, attempt: Callable[[], Outcome], progress: Callable[[], int]
    ) -> Outcome:
        """Call `attempt` until it succeeds, or until several in a row add nothing to `progress`."""
        failures = 0
        furthest = progress()
        while True:
            try:
                return attempt()
            except (httpx.HTTPError, httpx.InvalidURL, _TryAgain) as error:
                if progress() > furthest:
                    failures = 0
                    furthest = progress()
                cause = str(error) or type(error).__name__  # some errors have no message
                if failures == len(RETRY_WAITS):
                    raise Unavailable(
                        f"cannot fetch {url}: {cause}",
                        "What has arrived is kept. Check the network, and run again to resume.",
                    ) from error
                wait = RETRY_WAITS[failures]
                if isinstance(error, _TryAgain) and error.wait is not None:
                    wait = min(error.wait, MAX_WAIT_SECONDS)
                if wait >= 1:
                    self._reporter.note(f"{url}: {cause}; trying again in {wait:g} s")
                time.sleep(wait)
                failures += 1


def _timeout() -> float:
    """Return the seconds to wait for a server's next bytes, which the environment may set."""
    text = os.environ.get(TIMEOUT_VARIABLE) or str(DEFAULT_TIMEOUT_SECONDS)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise BadInput(
            f"{TIMEOUT_VARIABLE} is {text!r}, which is not a positive number of seconds",
            f"Set it to one such as {DEFAULT_TIMEOUT_SECONDS}, or unset it.",
        )
    return seconds


def _require_success(url: str, response: httpx.Response) -> None:
    """Raise _TryAgain for a status that may pass, and Refused for any other failure."""
    if response.status_code in RETRYABLE_STATUSES:
        cause = f"{response.status_code} {response.reason_phrase}"
        raise _TryAgain(cause, _requested_wait(response))
    if not response.is_success:
        raise Refused(url, response)


def _requested_wait(response: httpx.Response) -> int | None:
    """Return the seconds that the server asks us to wait, by Retry-After or the Hub's RateLimit."""
    match = re.fullmatch(r"(\d+)", response.headers.get("Retry-After", ""))
    if match is None and response.status_code == 429:
        match = re.search(r"\bt=(\d+)", response.headers.get("RateLimit", ""))
    return int(match[1]) if match else None


def _validator(response: httpx.Response) -> str:
    """Return what If-Range can compare: a strong ETag, or else the date of the last change."""
    tag = response.headers.get("ETag", "")
    return tag if tag.startswith('"') else response.headers.get("Last-Modified", "")
