"""Says in plain words what the indexes in a table keep of a page."""

import re
from collections.abc import Iterable

# By what an index's spec has in it: how the legend names that part, and its meaning
PARTS = {
    r"^full": ("full", "all of a page's vectors"),
    r"^hac": ("hac", "the centres of k clusters of them"),
    r"^pool": ("pool", "like vectors merged, to 1/factor as many"),
    r"^mean": ("mean", "their mean"),
    r"^grid": ("grid", "a mean for each of k parts of the page"),
    r"^rows": ("rows", "a mean for each row of the page"),
    r"^muvera": ("muvera", "one long vector that stands for them"),
    r"\bd=": ("d", "the numbers kept of each vector"),
    r"\bbits=": ("bits", "how many each number keeps of its 16"),
    r"rescore=": ("rescore", "the best pages that are scored again in full"),
}


def legend(indexes: Iterable[str]) -> str:
    """Return a line that explains these indexes, or nothing if there is only `full`."""
    specs = set(indexes)
    used = [
        f"{name}: {words}"
        for pattern, (name, words) in PARTS.items()
        if any(re.search(pattern, spec) for spec in specs)
    ]
    return f"An index is what is stored. {'; '.join(used)}." if specs - {"full"} else ""
