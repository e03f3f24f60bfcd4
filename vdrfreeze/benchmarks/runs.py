"""Reads another system's rankings in TREC's run format: `query Q0 page rank score tag`."""

import math
import re
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote

from vdrfreeze.errors import BadInput
from vdrfreeze.tables import text_file

# A page id may hold spaces, as file names do, so the other fields are taken from both ends.
LINE = re.compile(r"\s*(\S+)\s+\S+\s+(.+?)\s+\d+\s+(\S+)\s+\S+\s*")
MAX_LINE_CHARACTERS = 4095  # bounds the time that LINE can spend backtracking
ADVICE = "Each line of a TREC run is: query Q0 page rank score tag."


def escape_id(name: str) -> str:
    """Percent-encode an id's spaces and control characters, at which other tools split a line."""
    return "".join(c if c.isprintable() and c not in " %" else quote(c) for c in name)


def read(path: Path) -> dict[str, dict[str, float]]:
    """Return each query's scores by page id. As in trec_eval, the rank column is ignored.

    Blank lines and lines that start with # are skipped. Raises BadInput for any other line that
    does not fit, for a page that one query ranks twice, and for an empty run.
    """
    run: dict[str, dict[str, float]] = defaultdict(dict)
    lines = text_file.read(path, str(path)).content.split("\n")
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.startswith("#"):
            continue
        parsed = _parse_line(line)
        if parsed is None:
            raise BadInput(f"{path}, line {number} is not a ranked page", ADVICE, [line[:200]])
        query_id, page_id, score = parsed
        if page_id in run[query_id]:
            problem = f"{path}, line {number}: query {query_id} ranks {page_id} twice"
            raise BadInput(problem, "Keep one of the two lines.")
        run[query_id][page_id] = score
    if not run:
        raise BadInput(f"{path} is empty", ADVICE)
    return dict(run)


def _parse_line(line: str) -> tuple[str, str, float] | None:
    """Return a line's query id, page id and finite score, or None if it does not have them."""
    if len(line) > MAX_LINE_CHARACTERS:
        return None
    match = LINE.fullmatch(line)
    if match is None:
        return None
    try:
        score = float(match[3])
    except ValueError:
        return None
    return (match[1], match[2], score) if math.isfinite(score) else None
