"""Another system's rankings, in TREC's run format: `query Q0 page rank score tag`."""

import math
import re
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote

from vdrfreeze.errors import BadInput
from vdrfreeze.tables import text_file

# A page id may hold spaces, as file names do, so the other fields are taken from both ends.
LINE = re.compile(r"\s*(\S+)\s+\S+\s+(.+?)\s+\d+\s+(\S+)\s+\S+\s*")
ADVICE = "Each line of a TREC run is: query Q0 page rank score tag."


def token(name: str) -> str:
    """Spell an id with no space or control character, which other tools would split it at."""
    return "".join(c if c.isprintable() and c not in " %" else quote(c) for c in name)


def read(path: Path) -> dict[str, dict[str, float]]:
    """Return each query's scores by page. As in trec_eval, the rank column is ignored."""
    run: dict[str, dict[str, float]] = defaultdict(dict)
    for number, line in enumerate(text_file.read(path, str(path)).content.split("\n"), 1):
        if not line.strip() or line.startswith("#"):
            continue
        match = LINE.fullmatch(line) if len(line) < 4096 else None
        try:
            score = float(match[3]) if match else math.nan
        except ValueError:
            score = math.nan
        if match is None or not math.isfinite(score):
            raise BadInput(f"{path}, line {number} is not a ranked page", ADVICE, [line[:200]])
        if match[2] in run[match[1]]:
            problem = f"{path}, line {number}: query {match[1]} ranks {match[2]} twice"
            raise BadInput(problem, "Keep one of the two lines.")
        run[match[1]][match[2]] = score
    if not run:
        raise BadInput(f"{path} is empty", ADVICE)
    return dict(run)
