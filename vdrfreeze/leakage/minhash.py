"""Normalises queries and names, and finds near-duplicate queries by MinHash."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import xxhash

HASHES = 128  # in a sketch, of 16 bits each
HASHES_PER_BAND = 4  # so a band is one 64-bit key
SALTS = np.array([xxhash.xxh64_intdigest(b"%d" % n) | 1 for n in range(HASHES)], np.uint64)
CROWDED = 16  # a lookup is crowded if it finds a shared band for each 16 sketches
MAX_CHARACTERS = 4000  # similarity is judged on the start of a longer text
# Arabic's tatweel, variation selectors, and the combining dot that Turkish's dotted I leaves.
IGNORED_MARKS = re.compile("[\u0640\ufe00-\ufe0f]|(?<=i)\u0307")
# Between a digit and a superscript, which Unicode normalisation would join into one number.
BEFORE_EXPONENT = re.compile("(?<=[0-9])(?=[\u00b2\u00b3\u00b9\u2070-\u207b])")
# The dash of "top-5" is no sign, and the dot of "fig.5" no decimal point. This looks only for
# the letters of scripts that put spaces between words.
NOT_AFTER_WORD = "(?<![.0-9a-z\u00e0-\u052f])"
DASH = "[-\u2010-\u2013\u2212]"
NUMBER = re.compile(
    rf"(?P<sign>{NOT_AFTER_WORD}(?<!\d\s){DASH})?"
    rf"(?P<whole>\d{{1,3}}(?:,\d{{3}})+(?!\d)|\d+|{NOT_AFTER_WORD}(?=\.\d))"
    r"(?P<rest>(?:\.\d+)*(?:\s?%)?)"
)


def normalise(text: str) -> str:
    """Drop a query's case, spacing, punctuation and Unicode form, but keep each number whole.

    Numbers are put in brackets. So 1.5, 15, -15 and "1 5" all differ, while 1,500 is 1500.
    """
    text = "".join(map(_normalise_character, BEFORE_EXPONENT.sub("^", text)))
    text = unicodedata.normalize("NFKD", text).upper().casefold()
    text = IGNORED_MARKS.sub("", unicodedata.normalize("NFKC", text))
    parts = []
    end = 0
    for match in NUMBER.finditer(text):
        sign = "-" if match["sign"] else ""
        number = re.sub(r"[,\s]", "", match["whole"] + match["rest"])
        parts.append(_drop_punctuation(text[end : match.start()]))
        parts.append(f"[{sign}{number}]")
        end = match.end()
    parts.append(_drop_punctuation(text[end:]))
    return "".join(parts)


def numbers(normalised: str) -> list[str]:
    """Return the numbers in a normalised text, sorted so that their order does not matter."""
    return sorted(re.findall(r"\[(.*?)\]", normalised))


def similarity(a: str, b: str) -> float:
    """Return the Jaccard index of two normalised texts' character trigrams."""
    trigrams_a = set(_trigrams(a).tolist())
    trigrams_b = set(_trigrams(b).tolist())
    return len(trigrams_a & trigrams_b) / len(trigrams_a | trigrams_b)


def sketch(normalised: str) -> bytes:
    """Return a normalised text's MinHash sketch: HASHES little-endian 16-bit numbers.

    The share of positions at which two sketches agree estimates their texts' `similarity`.
    """
    mixed = _trigrams(normalised) * SALTS[0]
    mixed ^= mixed >> np.uint64(29)
    minima = (mixed[:, None] * SALTS).min(axis=0)
    packed: bytes = (minima >> np.uint64(24)).astype("<u2").tobytes()
    return packed


def plain_name(name: str) -> str | None:
    """Return an id or a file name without its folder, its case and its image or PDF suffix.

    Return None if just five digits or fewer remain, since two sets share those by chance.
    """
    path = unicodedata.normalize("NFKC", name).casefold().strip()
    base = re.split(r"[/\\]", path)[-1]
    stem = re.sub(r"\.(pdf|png|jpe?g|webp|tiff?|bmp|gif|avif)(?=$|#)", "", base)
    return None if re.fullmatch(r"\d{0,5}", stem) else stem


class QueryLookup:
    """Finds the sketches that share a whole band with a given one.

    Usually these are few, and no others are read. Questions from one template nearly all share a
    band, and for those it is far quicker to count the agreements with every sketch at once.
    """

    def __init__(self, sketches: Sequence[bytes]) -> None:
        self._sketches = np.frombuffer(b"".join(sketches), "<u2").reshape(-1, HASHES)
        bands = self._sketches.view("<u8").ravel()
        order = np.argsort(bands, kind="stable")
        self._bands = bands[order]
        self._owners = order // (HASHES // HASHES_PER_BAND)  # the index of each band's sketch
        self._by_position = np.ascontiguousarray(self._sketches.T)

    def nearest(self, wanted: bytes, min_similarity: float, limit: int) -> list[tuple[int, float]]:
        """Return the index and estimated similarity of up to `limit` sketches, the best first."""
        bands = np.frombuffer(wanted, "<u8")
        starts = self._bands.searchsorted(bands)
        stops = self._bands.searchsorted(bands, "right")
        if (stops - starts).sum() > len(self._sketches) // CROWDED:
            return list(islice(self._best_of_all(wanted, min_similarity), limit))
        owners = [self._owners[starts[n] : stops[n]] for n in np.flatnonzero(starts < stops)]
        if not owners:
            return []
        indexes = np.unique(np.concatenate(owners))
        estimates = (self._sketches[indexes] == np.frombuffer(wanted, "<u2")).mean(axis=1)
        best = np.argsort(-estimates, kind="stable")[:limit]
        return [
            (int(indexes[n]), float(estimates[n])) for n in best if estimates[n] >= min_similarity
        ]

    def _best_of_all(self, wanted: bytes, min_similarity: float) -> Iterator[tuple[int, float]]:
        """Yield what `nearest` gives, in the same order, by comparing with every sketch."""
        agrees = self._by_position == np.frombuffer(wanted, "<u2")[:, None]
        agreements = agrees.view(np.uint8).sum(axis=0, dtype=np.uint8)
        bands = set(np.frombuffer(wanted, "<u8").tolist())
        for level in range(int(agreements.max()), math.ceil(min_similarity * HASHES) - 1, -1):
            for index in np.flatnonzero(agreements == level):
                if not bands.isdisjoint(self._sketches[index].view("<u8").tolist()):
                    yield int(index), level / HASHES


def _normalise_character(character: str) -> str:
    """Turn any script's digit into ASCII, and replace what Unicode normalisation would garble."""
    if character < "\x80":
        return character
    category = unicodedata.category(character)
    if category == "Nd":
        return str(unicodedata.decimal(character))
    if category == "No":  # the space keeps a fraction from joining the number before it
        return f" {character}"
    if category in ("Cf", "Cs"):  # invisible formatting, and lone surrogates
        return ""
    if category == "Sk":  # an accent on its own, often typed for an apostrophe
        return " "
    return character


def _drop_punctuation(text: str) -> str:
    """Keep only letters, combining marks, numerals and symbols. A backtick counts as a quote."""
    return "".join(c for c in text if c != "`" and unicodedata.category(c)[0] in "LMNS")


def _trigrams(normalised: str) -> np.ndarray[tuple[int], np.dtype[np.uint64]]:
    """Pack each run of three characters into one number, at 21 bits for each code point."""
    padded = normalised[:MAX_CHARACTERS].ljust(3)
    codes = np.frombuffer(padded.encode("utf-32-le"), "<u4").astype(np.uint64)
    return codes[:-2] << np.uint64(42) | codes[1:-1] << np.uint64(21) | codes[2:]
