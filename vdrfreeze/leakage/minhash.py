"""Queries and names, reduced to what does not change their meaning."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import xxhash

HASHES, BAND = 128, 4  # of 16 bits each, so a band is one 64-bit key
SALTS = np.array([xxhash.xxh64_intdigest(b"%d" % n) | 1 for n in range(HASHES)], np.uint64)
MAX_CHARACTERS = 4000  # that a sketch reads
UNSEEN = re.compile("[\u0640\ufe00-\ufe0f]|(?<=i)\u0307")  # stretches, selectors, Turkish's dot
POWER = re.compile("(?<=[0-9])(?=[\u00b2\u00b3\u00b9\u2070-\u207b])")
APART = "(?<![.0-9a-z\u00e0-\u052f])"  # not as in top-5 or fig.5; but other scripts have no spaces
DASH = "[-\u2010-\u2013\u2212]"
NUMBER = re.compile(
    rf"(?P<sign>{APART}(?<!\d\s){DASH})?"
    rf"(?P<whole>\d{{1,3}}(?:,\d{{3}})+(?!\d)|\d+|{APART}(?=\.\d))(?P<rest>(?:\.\d+)*(?:\s?%)?)"
)


def normalise(text: str) -> str:
    """Drop case, spacing, punctuation and Unicode form. Each number stays whole, in brackets.

    So 1.5, 15, -15 and "1 5" all differ, while 1,500 is 1500.
    """
    text = "".join(map(_character, POWER.sub("^", text)))
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", text).upper().casefold())
    text, parts, end = UNSEEN.sub("", text), [], 0
    for match in NUMBER.finditer(text):
        number = re.sub(r"[,\s]", "", match["whole"] + match["rest"])
        parts += [_letters(text[end : match.start()]), f"[{'-' * bool(match['sign'])}{number}]"]
        end = match.end()
    return "".join([*parts, _letters(text[end:])])


def numbers(normal: str) -> list[str]:
    return sorted(re.findall(r"\[(.*?)\]", normal))


def similarity(a: str, b: str) -> float:
    """The Jaccard index of two normalised texts' runs of three characters."""
    ours, theirs = set(_triples(a).tolist()), set(_triples(b).tolist())
    return len(ours & theirs) / len(ours | theirs)


def sketch(normal: str) -> bytes:
    """MinHash: the share of places at which two sketches agree estimates `similarity`."""
    mixed = _triples(normal) * SALTS[0]
    least = ((mixed ^ mixed >> np.uint64(29))[:, None] * SALTS).min(axis=0)
    sketched: bytes = (least >> np.uint64(24)).astype("<u2").tobytes()
    return sketched


def plain_name(name: str) -> str | None:
    """None for a short number, which two sets share by chance."""
    base = re.split(r"[/\\]", unicodedata.normalize("NFKC", name).casefold().strip())[-1]
    stem = re.sub(r"\.(pdf|png|jpe?g|webp|tiff?|bmp|gif|avif)(?=$|#)", "", base)
    return None if re.fullmatch(r"\d{0,5}", stem) else stem


class Lookup:
    """Finds the sketches that agree with one in a whole band, without looking at the others."""

    def __init__(self, sketches: Sequence[bytes]) -> None:
        self._sketches = np.frombuffer(b"".join(sketches), "<u2").reshape(-1, HASHES)
        keys = self._sketches.view("<u8").ravel()
        order = np.argsort(keys, kind="stable")
        self._keys, self._owners = keys[order], order // (HASHES // BAND)

    def nearest(self, wanted: bytes, at_least: float, most: int) -> list[tuple[int, float]]:
        """Return places and estimated similarities, the most similar first."""
        keys = np.frombuffer(wanted, "<u8")
        starts, stops = self._keys.searchsorted(keys), self._keys.searchsorted(keys, "right")
        spans = [self._owners[starts[n] : stops[n]] for n in np.flatnonzero(starts < stops)]
        if not spans:
            return []
        places = np.unique(np.concatenate(spans))
        shares = (self._sketches[places] == np.frombuffer(wanted, "<u2")).mean(axis=1)
        best = np.argsort(-shares, kind="stable")[:most]
        return [(int(places[n]), float(shares[n])) for n in best if shares[n] >= at_least]


def _character(character: str) -> str:
    if character < "\x80":
        return character
    kind = unicodedata.category(character)
    if kind == "Nd":
        return str(unicodedata.decimal(character))
    # A space keeps a fraction from joining the number before it.
    return {"No": f" {character}", "Cf": "", "Cs": "", "Sk": " "}.get(kind, character)


def _letters(text: str) -> str:
    return "".join(c for c in text if c != "`" and unicodedata.category(c)[0] in "LMNS")


def _triples(normal: str) -> np.ndarray[tuple[int], np.dtype[np.uint64]]:
    codes = np.frombuffer(normal[:MAX_CHARACTERS].ljust(3).encode("utf-32-le"), "<u4")
    wide = codes.astype(np.uint64)
    return wide[:-2] << np.uint64(42) | wide[1:-1] << np.uint64(21) | wide[2:]
