"""Makes the HTTP client from the user's environment: its proxies, certificates and timeout."""

import math
import os
import re
import ssl
import time
import urllib.request
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path

import httpx2 as httpx

from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.progress import Reporter
from vdrfreeze.version import VERSION

NUMBER = r"\d{1,9}(?:\.\d+)?"
TIMEOUT_VARIABLE = "HF_HUB_DOWNLOAD_TIMEOUT"
DEFAULT_TIMEOUT_SECONDS = 60
PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")  # in either letter case
# httpx reads SSL_CERT_FILE and SSL_CERT_DIR. Companies often set only these, for other tools.
EXTRA_CERTIFICATES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def client(reporter: Reporter) -> httpx.Client:
    """Return a client that follows redirects. httpx drops Authorization if the host changes."""
    _check_proxies()
    return httpx.Client(
        follow_redirects=True,
        verify=_certificates(reporter),
        timeout=httpx.Timeout(_timeout(), connect=15),
        headers={"User-Agent": f"vdrfreeze/{VERSION}"},
    )


def proxy_for(url: httpx.URL) -> str | None:
    """Return the host and port of the proxy through which a URL is reached, for a message."""
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return httpx.URL(_with_scheme(address)).netloc.decode()


def requested_wait(response: httpx.Response) -> float | None:
    """Return the seconds that a server asks us to wait, in any of the ways that servers do."""
    headers = response.headers
    if match := re.fullmatch(NUMBER, headers.get("retry-after-ms", "")):
        return float(match[0]) / 1000
    if match := re.fullmatch(NUMBER, headers.get("Retry-After", "")):
        return float(match[0])
    with suppress(ValueError):
        return max(
            0, parsedate_to_datetime(headers.get("Retry-After", "")).timestamp() - time.time()
        )
    # The Hub has a header of its own, and Gemini says it in words.
    said = headers.get("RateLimit", "") + (response.text if response.is_closed else "")
    match = (
        re.search(rf"\bt=({NUMBER})|retry in ({NUMBER})s", said)
        if response.status_code == 429
        else None
    )
    return float(match[1] or match[2]) if match else None


def _check_proxies() -> None:
    """Raise Unavailable for a proxy that cannot be used. Its value may hold a password."""
    for name, address in list(os.environ.items()):
        if name.lower() not in PROXY_VARIABLES or not address:
            continue
        if address.startswith("socks://"):  # as GNOME writes it, and httpx does not take it
            os.environ[name] = address.replace("socks://", "socks5://", 1)
        try:
            httpx.Proxy(_with_scheme(os.environ[name]))
        except (ValueError, httpx.InvalidURL):
            raise Unavailable(
                f"{name} is not the address of an HTTP or SOCKS5 proxy",
                "Write it as http://HOST:PORT or socks5://HOST:PORT, or unset it.",
            ) from None


def _with_scheme(proxy: str) -> str:
    return proxy if "://" in proxy else f"http://{proxy}"


def _certificates(reporter: Reporter) -> ssl.SSLContext:
    """Return the authorities that httpx trusts, with those that other tools' variables name."""
    try:
        context = httpx.create_ssl_context()
    except OSError as error:
        raise Unavailable(
            f"SSL_CERT_FILE is {os.environ.get('SSL_CERT_FILE')}, which cannot be read: {error}",
            "Name a file of PEM certificates, or unset it.",
        ) from error
    for name in EXTRA_CERTIFICATES:
        if path := os.environ.get(name):
            try:
                if Path(path).is_dir():
                    context.load_verify_locations(capath=path)
                else:
                    context.load_verify_locations(cafile=path)
            except OSError as error:
                reporter.warn(f"{name} is {path}, which is left out: {error}")
    return context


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
