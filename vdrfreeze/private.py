"""Takes credentials and the names of folders out of text that is to be signed or pinned."""

import re
from pathlib import Path

KEY_VARIABLE = "VDRFREEZE_SIGNING_KEY"
PASSPHRASE_VARIABLE = "VDRFREEZE_PASSPHRASE"
HIDDEN = "..."
SECRETS = re.compile(
    r"(?<=://)[^/\s]*(?=@)"  # a URL's user and password
    r"|(?<=Bearer )[\w.~+/=-]+"
    r"|\bhf_[A-Za-z0-9]{20,}"  # a token of the Hub
    r"|(?:(?<=token=)|(?<=secret=)|(?<=password=)|(?<=key=)|(?<=sig=)|(?<=signature=))[^&\s]+",
    re.IGNORECASE,
)
# The folders of a path that starts at a root, a drive, a home or above the working folder. Since
# a folder's name may have spaces, they reach to the last separator that a name follows.
FOLDERS = re.compile(
    r"(?<![^\s=:,(@\"'])"
    r"(?:file://|~[\w.-]*|[A-Za-z]:|\.\.|\\)?[/\\](?![/\s])"
    r"(?:.*[/\\](?=[^/\\]))?",
    re.DOTALL,
)


def scrub(text: str) -> str:
    """Hide credentials, and leave only the last name of any path that is not below here."""
    home = re.compile(rf"(?<![^\s=:]){re.escape(str(Path.home()))}/?$")
    return FOLDERS.sub(f"{HIDDEN}/", SECRETS.sub(HIDDEN, home.sub("~", text)), count=1)


def public_url(url: str) -> str:
    """Return an address without its user, its password and its query."""
    return re.sub(r"//[^/]*@", "//", url, count=1).partition("?")[0]
