"""HTTP requests that retry, and downloads that resume, within a run and across runs."""

import os
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import httpx2 as httpx

from vdrfreeze.errors import Unavailable
from vdrfreeze.progress import Reporter
from vdrfreeze.version import VERSION

Outcome = TypeVar("Outcome")

WAITS = (0.25, 0.5, 1, 2, 4)  # seconds before each retry
LONGEST_WAIT = 310  # the Hub's rate limits last five minutes
RETRYABLE_STATUSES = {408, 429, 500, 502, 503, 504}


class Refused(Unavailable):
    """The server answered, and trying again would not help."""

    def __init__(self, url: str, response: httpx.Response) -> None:
        status = f"{response.status_code} {response.reason_phrase}"
        super().__init__(f"{url} answered {status}", "Check the address and your access.")
        self.status = response.status_code
        self.code = response.headers.get("X-Error-Code", "")


class _TryAgain(Exception):
    def __init__(self, cause: str, wait: float | None = None) -> None:
        super().__init__(cause)
        self.wait = wait


class Web:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        timeout = float(os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT", 60))
        self._client = httpx.Client(
            follow_redirects=True,  # httpx drops Authorization when the host changes
            timeout=httpx.Timeout(timeout, connect=15),
            headers={"User-Agent": f"vdrfreeze/{VERSION}"},
        )

    def get(self, url: str, headers: Mapping[str, str]) -> httpx.Response:
        def attempt() -> httpx.Response:
            response = self._client.get(url, headers=headers)
            _require_success(url, response)
            return response

        return self._retry(url, attempt, lambda: 0)

    def download(
        self, url: str, headers: Mapping[str, str], partial: Path, arrived: Callable[[int], None]
    ) -> None:
        """Complete the file `partial`, calling `arrived` with its size as it grows.

        The server's validator lies beside it, so that a file that changed starts again.
        """
        validator = partial.with_suffix(".validator")
        partial.touch()

        def size() -> int:
            return partial.stat().st_size

        def attempt() -> None:
            start = size()
            request = {**headers, "Accept-Encoding": "identity"}
            if start:
                request["Range"] = f"bytes={start}-"
                if validator.exists() and validator.read_text():
                    request["If-Range"] = validator.read_text()
            with self._client.stream("GET", url, headers=request) as response:
                resumes = response.status_code == 206
                fits = response.headers.get("Content-Range", "").startswith(f"bytes {start}-")
                if response.status_code == 416 or (resumes and not fits):
                    partial.write_bytes(b"")
                    raise _TryAgain("the server cannot resume there", wait=0)
                _require_success(url, response)
                with partial.open("ab" if resumes else "wb") as file:
                    validator.write_text(_validator(response))
                    for chunk in response.iter_bytes():
                        file.write(chunk)
                        arrived(file.tell())

        self._retry(url, attempt, size)
        validator.unlink(missing_ok=True)

    def _retry(
        self, url: str, attempt: Callable[[], Outcome], progress: Callable[[], int]
    ) -> Outcome:
        """Retry until several attempts in a row have got no further."""
        failures, furthest = 0, progress()
        while True:
            try:
                return attempt()
            except (httpx.HTTPError, httpx.InvalidURL, _TryAgain) as error:
                if progress() > furthest:
                    failures, furthest = 0, progress()
                if failures == len(WAITS):
                    raise Unavailable(
                        f"cannot fetch {url}: {error or type(error).__name__}",
                        "What has arrived is kept. Check the network, and run again to resume.",
                    ) from error
                asked = error.wait if isinstance(error, _TryAgain) else None
                wait = WAITS[failures] if asked is None else min(asked, LONGEST_WAIT)
                if wait >= 1:
                    self._reporter.note(f"{url}: {error}; trying again in {wait:g} s")
                time.sleep(wait)
                failures += 1


def _require_success(url: str, response: httpx.Response) -> None:
    if response.status_code in RETRYABLE_STATUSES:
        told = re.fullmatch(r"(\d+)", response.headers.get("Retry-After", ""))
        if response.status_code == 429:
            told = told or re.search(r"\bt=(\d+)", response.headers.get("RateLimit", ""))
        cause = f"{response.status_code} {response.reason_phrase}"
        raise _TryAgain(cause, int(told[1]) if told else None)
    if not response.is_success:
        raise Refused(url, response)


def _validator(response: httpx.Response) -> str:
    tag = response.headers.get("ETag", "")
    return tag if tag.startswith('"') else response.headers.get("Last-Modified", "")
