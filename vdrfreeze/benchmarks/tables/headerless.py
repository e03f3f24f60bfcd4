"""Reads the tables that name no columns: TREC's qrels, and MS MARCO's queries and collection.

Each function returns None for text that does not have its form.
"""

import re

from vdrfreeze.benchmarks.tables import delimited
from vdrfreeze.benchmarks.tables.sheet import Sheet, SheetRecord
from vdrfreeze.errors import BadInput

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
HEADER = re.compile(r"\s*(q|topic)\S*( +\S+)? +(doc|corpus|p)\S* +[a-z_]+\s*", re.IGNORECASE)
TREC_QREL = re.compile(r"^\S+[ \t]+Q?0[ \t]+\S+[ \t]+-?\d+\s*$", re.MULTILINE)
MAX_LOOK_AHEAD = 4096  # characters, within which a qrel shows that a bad first line is no header
QREL_FORMS = {3: "query page grade", 4: "query 0 page grade"}  # by the number of fields
TEXT_COLUMNS = {2: ["id", "text"], 4: ["id", "url", "title", "text"]}  # MS MARCO's two forms


def qrels(text: str, name: str) -> Sheet | None:
    """Read lines of "query iteration page grade", or of "query page grade".

    As in trec_eval, the iteration is ignored, and # starts a comment. Raises BadInput, naming the
    line, if some lines are qrels and another is not.
    """
    rows: list[SheetRecord] = []
    skipped: list[int] = []
    width = 0
    for number, line in _numbered_lines(text):
        fields = _fields(line)
        is_qrel = len(fields) in QREL_FORMS and NUMBER.fullmatch(fields[-1]) is not None
        is_header = not rows and HEADER.fullmatch(line)
        is_comment = line.lstrip().startswith("#") and not _has_id_with_hash(fields, is_qrel)
        if is_header or is_comment:
            skipped.append(number)
            continue
        if not is_qrel and not rows:
            is_names = not re.search(r"\d", line)
            if is_names or not TREC_QREL.search(text[:MAX_LOOK_AHEAD]):
                return None
            width = 4
        width = width or len(fields)
        if not is_qrel or len(fields) != width:
            raise BadInput(
                f"{name}, line {number} is not a qrel like the others",
                f"Write it as: {QREL_FORMS[width]}. If an id has spaces, put tabs between these.",
                [line[:200]],
            )
        grade = re.sub(r"\.0*$", "", fields[-1])
        rows.append(SheetRecord(number, [fields[0], fields[-2], grade]))
    return Sheet(["query-id", "corpus-id", "score"], rows, skipped) if rows else None


def texts(text: str, name: str) -> Sheet | None:
    """Read lines of an id and a text with a tab between them. A quote is part of the text.

    The first id must have a digit, which tells the line from a header of unknown names. Raises
    BadInput if a later line has another number of tabs.
    """
    rows = [SheetRecord(number, line.split("\t")) for number, line in _numbered_lines(text)]
    first = rows[0].cells if rows else []
    if len(first) not in TEXT_COLUMNS or not re.fullmatch(r"\S*\d\S*", first[0]):
        return None
    if len(first) == 4 and not first[1].startswith("http"):
        return None
    for row in rows:
        if len(row.cells) != len(first):
            raise BadInput(
                f"{name}, line {row.line} has {len(row.cells)} cells, and not {len(first)}",
                "Put one tab between the id and the text, and no tab or line break in the text.",
            )
    return Sheet(TEXT_COLUMNS[len(first)], rows)


def _numbered_lines(text: str) -> list[tuple[int, str]]:
    """Return the lines that are not blank, without their endings, each with its number from 1."""
    lines = (line.lstrip("\ufeff").rstrip("\r\n\0\x1a") for line in delimited.lines(text))
    return [(number, line) for number, line in enumerate(lines, 1) if line.strip()]


def _fields(line: str) -> list[str]:
    """Split a qrel at its tabs, so that an id may hold spaces, or else at any white space."""
    cells = [cell.strip() for cell in line.split("\t") if cell.strip()]
    if len(cells) in QREL_FORMS and not re.match(r"Q?0 ", cells[1]):
        return cells
    return line.split()


def _has_id_with_hash(fields: list[str], is_qrel: bool) -> bool:
    """Say whether a line that starts with # is a qrel of a query such as "#12"."""
    return is_qrel and re.fullmatch(r"#\S*\d\S*", fields[0]) is not None
