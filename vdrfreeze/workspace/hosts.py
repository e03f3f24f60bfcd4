"""Decides which hosts may be called, and which keys may be sent to them."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from vdrfreeze import digests, files, paths, private
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.workspace.workspace import Permissions

OWN_SECRETS = ("VDRFREEZE_", "HF_TOKEN")  # the starts of variables that no server is ever sent


def host_of(url: str) -> str:
    """Return an address's host, with its port if it has one. Raises BadInput for no address."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.username is not None:
            problem = f"the address {private.public_url(url)} holds a user's name or a password"
            raise BadInput(problem, "Leave that out, and put the key in a variable.")
        if (
            parts.scheme in ("http", "https")
            and parts.hostname
            and parts.port != 0
            and url.isprintable()
        ):
            return parts.netloc.lower()
    advice = "Write it as in http://127.0.0.1:8080/v1."
    raise BadInput(f"{private.scrub(url)!r} is not an address", advice)


def require_allowed(permissions: Permissions, url: str, is_typed: bool) -> None:
    """Raise Unavailable if the address came from a file, and --allow-host does not name it."""
    host = host_of(url)
    allowed = {name.lower() for name in permissions.hosts}
    if not is_typed and allowed.isdisjoint([host, urlsplit(url).hostname]):
        problem = f"a file names the host {host}, which would be sent pages or queries"
        raise Unavailable(problem, f"Nothing was sent. To allow that, add --allow-host {host}.")


def require_online(permissions: Permissions, url: str) -> None:
    """Raise Unavailable under --offline."""
    if permissions.offline:
        raise Unavailable(f"offline, and this needs {host_of(url)}", "Leave out --offline.")


def secret(variable: str) -> str:
    """Return a variable's value, for a header. No message shows it."""
    if variable.startswith(OWN_SECRETS):
        raise BadInput(f"{variable} is never sent to a server", "Name another variable.")
    value = os.environ.get(variable, "").strip()
    if not value:
        shown = variable if re.fullmatch(r"[A-Z][A-Z\d_]{0,40}", variable) else "for the key"
        advice = "Name a variable, never the key itself, and set it to the server's key."
        raise Unavailable(f"the variable {shown} is not set", advice)
    if not (value.isascii() and value.isprintable()):
        raise BadInput(f"the variable {variable} cannot be sent in a header", "Copy the key again.")
    return value


def remember_key(host: str, variable: str) -> None:
    """Note that the user has chosen this variable for this host. Only its name is written."""
    if remembered_key(host) != variable:
        files.write(_note(host), variable.encode())


def remembered_key(host: str) -> str | None:
    """Return the variable that was last chosen for a host. A result may not choose one."""
    return _note(host).read_text("utf-8") if _note(host).is_file() else None


def _note(host: str) -> Path:
    return paths.keys_folder() / "hosts" / digests.of_bytes(host.encode())
