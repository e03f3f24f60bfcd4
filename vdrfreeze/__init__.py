"""Visual document retrieval scores that a stranger can re-derive."""

from importlib import import_module
from typing import TYPE_CHECKING

from vdrfreeze.errors import BadInput, CheckFailed, Unavailable, VdrfreezeError

__all__ = [
    "BadInput",
    "Blocklist",
    "CheckFailed",
    "Unavailable",
    "VdrfreezeError",
    "compress",
    "encode",
    "evaluate",
    "load",
    "verify",
]

if TYPE_CHECKING:
    from vdrfreeze.api import Blocklist, compress, encode, evaluate, load, verify
else:

    def __getattr__(name):
        """Load the API on first use, so that the command line starts quickly."""
        if name in __all__:
            return getattr(import_module("vdrfreeze.api"), name)
        raise AttributeError(f"module 'vdrfreeze' has no attribute {name!r}")
