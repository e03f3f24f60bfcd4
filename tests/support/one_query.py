"""Ranks a few pages of given vectors for one query, through the command line."""

from support import builders, results
from support.command import ask

UNIT = 32767**2


def ranking(pages, query, index="full", positions=None):
    """Return each page's score as a cosine sum, best first, and the index's figures."""
    command = builders.with_vectors(pages, {"q": query}, {"q": {min(pages): 1}}, positions)
    result = ask(*command, "--index", index)
    (line,) = results.lines(result, "rankings")
    scores = [None if score is None else score / UNIT for score in line["scores"]]
    return dict(zip(line["pages"], scores, strict=True)), result["tasks"][0]["results"][0]
