"""Tree-edit-distance similarity of two HTML tables (Zhong et al., arXiv 1911.10683)."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from apted import APTED, Config
from lxml import etree, html
from rapidfuzz.distance import Levenshtein

STYLING = ("thead", "tbody", "tfoot", "span", "div", "p", "sub", "sup")
# A table this much larger than the gold scores under 0.05, and would take hours. It scores 0.
RUNAWAY_FACTOR, RUNAWAY_ELEMENTS = 20, 2000


@dataclass(eq=False)
class Node:
    shape: tuple[str, str, str]  # the tag and its spans
    tokens: list[str]
    children: list["Node"]


class Costs(Config):  # type: ignore[misc]
    def __init__(self, reads_text: bool) -> None:
        self._reads_text = reads_text

    def rename(self, a: Node, b: Node) -> float:
        if a.shape != b.shape:
            return 1.0
        return Levenshtein.normalized_distance(a.tokens, b.tokens) if self._reads_text else 0.0


def table(markup: str) -> Any:
    """Return the table without its styling, and with td for th. What is no table is empty."""
    text = re.sub(r"\s+", " ", unicodedata.normalize("NFKC", markup).replace("\n", ""))
    try:
        root = html.document_fromstring(
            text.replace("> <", "><"), html.HTMLParser(remove_comments=True)
        )
    except (etree.LxmlError, ValueError):
        return html.Element("table")
    etree.strip_tags(root, *STYLING)
    for cell in root.iter("th"):
        cell.tag = "td"
    return next(root.iter("table"), html.Element("table"))


def spelt(element: Any) -> str:
    return "".join(_tokens(element))


def similarity(gold: Any, predicted: Any, reads_text: bool = True) -> float:
    sizes = [len(element.findall(".//*")) for element in (gold, predicted)]
    if not all(sizes) or sizes[1] > max(RUNAWAY_ELEMENTS, RUNAWAY_FACTOR * sizes[0]):
        return 0.0
    distance = APTED(_tree(predicted), _tree(gold), Costs(reads_text)).compute_edit_distance()
    return max(0.0, 1 - float(distance) / max(sizes))


def _tree(element: Any) -> Node:
    if element.tag != "td":
        return Node((element.tag, "", ""), [], [*map(_tree, element)])
    columns, rows = (element.get(span, "1").strip() for span in ("colspan", "rowspan"))
    return Node(("td", columns, rows), list(_tokens(element))[1:-1], [])


def _tokens(element: Any) -> Iterator[str]:
    yield from (f"<{element.tag}>", *(element.text or ""))
    for child in element:
        yield from (*_tokens(child), *(child.tail or ""))
    yield f"</{element.tag}>"
