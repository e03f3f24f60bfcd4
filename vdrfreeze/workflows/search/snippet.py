"""Picks the passage of a page's text that has the most of a query's terms."""

import re

from vdrfreeze.languages import detect
from vdrfreeze.retrieval.bm25 import terms

CHARACTERS = 132  # two lines of a terminal
LEAD = 3  # the words before the first match
WORD = re.compile(r"\S{1,30} ?")  # a script without spaces is cut into pieces


def best(text: str, query: str) -> str:
    """Return a passage on one line. If no term matches, it is the start of the page."""
    languages = detect.by_script([text, query])
    vocabulary = terms.ByScript({script: own[0] for script, own in languages.items()})
    wanted = set(vocabulary.numbers(query))
    words = WORD.findall(" ".join(text.split()))
    found = [wanted.intersection(vocabulary.numbers(word)) for word in words]

    def end_of(start: int) -> int:
        end = start
        length = 0
        while end < len(words) and (length := length + len(words[end])) <= CHARACTERS:
            end += 1
        return end

    def matched_terms(start: int) -> int:
        return len(set().union(*found[start : end_of(start)]))

    starts = [max(0, place - LEAD) for place, matches in enumerate(found) if matches]
    start = max(starts, key=matched_terms, default=0)
    end = end_of(start)
    before = "... " if start else ""
    after = " ..." if end < len(words) else ""
    return before + "".join(words[start:end]).strip() + after
