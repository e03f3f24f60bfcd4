"""Computes TEDS, the tree-edit-distance similarity of tables (Zhong et al., arXiv 1911.10683)."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from apted import APTED, Config
from lxml import etree, html
from rapidfuzz.distance import Levenshtein

STYLING_TAGS = ("thead", "tbody", "tfoot", "span", "div", "p", "sub", "sup")
# A predicted table with this many times the reference's elements scores under 0.05. If it also
# has more than RUNAWAY_ELEMENTS, it could take hours to compare, and so it scores 0.
RUNAWAY_FACTOR = 20
RUNAWAY_ELEMENTS = 2000

Element = Any  # of lxml


@dataclass(eq=False)
class Node:
    """Stands for one element of a table in the tree that APTED edits. Cells are the leaves."""

    shape: tuple[str, str, str]  # the tag, and a cell's colspan and rowspan
    tokens: list[str]  # a cell's characters and inner tags
    children: list["Node"]


class EditCosts(Config):  # type: ignore[misc]
    """Tells APTED what each edit costs. Inserting or deleting a node keeps its default of 1."""

    def __init__(self, with_text: bool) -> None:
        self._with_text = with_text

    def rename(self, a: Node, b: Node) -> float:
        """Charge 1 for another tag or span, and otherwise the distance of the cells' content."""
        if a.shape != b.shape:
            return 1.0
        return Levenshtein.normalized_distance(a.tokens, b.tokens) if self._with_text else 0.0


def parse_table(markup: str) -> Element:
    """Parse the first table in some HTML, without its styling tags, and with td for th.

    Markup that holds no table gives an empty one.
    """
    text = unicodedata.normalize("NFKC", markup).replace("\n", "")
    text = re.sub(r"\s+", " ", text).replace("> <", "><")
    try:
        root = html.document_fromstring(text, html.HTMLParser(remove_comments=True))
    except (etree.LxmlError, ValueError):
        return html.Element("table")
    etree.strip_tags(root, *STYLING_TAGS)
    for cell in root.iter("th"):
        cell.tag = "td"
    return next(root.iter("table"), html.Element("table"))


def serialise(table: Element) -> str:
    """Return a parsed table's tags and text as one string, without attributes."""
    return "".join(_tokens(table))


def similarity(reference: Element, predicted: Element, with_text: bool = True) -> float:
    """Return the TEDS of two parsed tables: 1 - tree edit distance / the larger one's elements.

    Without `with_text`, only the structure counts. The result is never below 0, and is 0 if
    either table is empty.
    """
    reference_size = len(reference.findall(".//*"))
    predicted_size = len(predicted.findall(".//*"))
    is_runaway = predicted_size > max(RUNAWAY_ELEMENTS, RUNAWAY_FACTOR * reference_size)
    if not reference_size or not predicted_size or is_runaway:
        return 0.0
    distance = APTED(
        _tree(predicted), _tree(reference), EditCosts(with_text)
    ).compute_edit_distance()
    return max(0.0, 1 - float(distance) / max(reference_size, predicted_size))


def _tree(element: Element) -> Node:
    if element.tag != "td":
        return Node((element.tag, "", ""), [], [_tree(child) for child in element])
    colspan = element.get("colspan", "1").strip()
    rowspan = element.get("rowspan", "1").strip()
    content = list(_tokens(element))[1:-1]  # without <td> and </td>
    return Node(("td", colspan, rowspan), content, [])


def _tokens(element: Element) -> Iterator[str]:
    """Yield each tag of an element, and each single character of its text, in order."""
    yield f"<{element.tag}>"
    yield from element.text or ""
    for child in element:
        yield from _tokens(child)
        yield from child.tail or ""
    yield f"</{element.tag}>"
