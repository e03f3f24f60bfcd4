"""Says what is known to be wrong with a Hub repository. defects.toml holds the facts."""

from functools import cache
from pathlib import Path

from vdrfreeze.formats.base import Digest, Settings, Source, convert, read_toml

TABLE = Path(__file__).with_name("defects.toml")


class Defects(Settings, frozen=True):
    """The known faults of one repository."""

    served: dict[str, Digest] = {}  # path -> the hash of what is served, which is not as listed
    overwritten: list[str] = []  # documents that, if they have another's bytes, are the wrong ones


@cache
def known() -> dict[str, Defects]:
    """Return the faults of each repository that has any, by its Hub id."""
    return convert(read_toml(TABLE), dict[str, Defects], TABLE.name, "Install vdrfreeze again.")


def of(source: Source) -> Defects:
    """Return a source's known faults, which for most are none."""
    return known().get(source.hub or "", Defects())
