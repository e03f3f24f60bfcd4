"""One page's marks. It has a mark only for what its ground truth holds."""

from collections.abc import Iterator, Sequence
from itertools import compress
from statistics import fmean
from typing import TypeVar

from rapidfuzz.distance import Levenshtein

from vdrfreeze.answers.parsing import markdown, pairing, teds
from vdrfreeze.answers.parsing.markdown import Block, plain_formula, plain_text
from vdrfreeze.formats.answers import ReferenceBlock
from vdrfreeze.formats.manifest import Metrics

FORMULA = "equation_isolated"
# Captions, footnotes, headers and the like take part in pairing, and are then left out.
SCORED = (FORMULA, "text_block", "title", "code_txt", "code_txt_caption", "reference")
Either = TypeVar("Either", ReferenceBlock, Block)


def mark(gold: Sequence[ReferenceBlock], predicted: str) -> Metrics:
    blocks = list(markdown.blocks(predicted))
    tables = [g.content for g in gold if g.kind == "table"]
    return _of_text(gold, blocks) | dict(
        _of_tables(tables, [b for b in blocks if b.kind == "table"])
    )


def _of_text(all_golds: Sequence[ReferenceBlock], all_blocks: Sequence[Block]) -> Metrics:
    golds, wanted = _with_text(all_golds, FORMULA)
    blocks, given = _with_text(all_blocks, "formula")
    compared: dict[str, list[tuple[str, str]]] = {"text_edit": [], "formula_edit": []}
    expected, found = [], []
    for places, run in pairing.pair(wanted, given):
        kinds = {golds[g].kind for g in places}
        texts = "".join(wanted[g] for g in places), "".join(given[b] for b in run)
        if kinds == {FORMULA} and (not run or blocks[run[0]].kind == "formula"):
            compared["formula_edit"].append(texts)
        elif kinds.intersection(SCORED):
            compared["text_edit"].append(texts)
            orders = [n for g in places if golds[g].kind in SCORED and (n := golds[g].order)]
            expected += orders
            found += orders if run else []
    marks = {
        name: sum(Levenshtein.distance(*pair) for pair in pairs)
        / sum(max(map(len, p)) for p in pairs)
        for name, pairs in compared.items()
        if pairs
    }
    order = Levenshtein.normalized_distance(sorted(expected), found)
    return marks | ({"reading_order_edit": order} if expected else {})


def _of_tables(golds: Sequence[str], blocks: Sequence[Block]) -> Iterator[tuple[str, float]]:
    wanted, given = [*map(teds.table, golds)], [teds.table(block.content) for block in blocks]
    partners = dict(pairing.assign([*map(teds.spelt, wanted)], [*map(teds.spelt, given)]))
    for name, reads_text in (("teds", True), ("teds_structure", False)) if wanted else ():
        yield (
            name,
            fmean(
                teds.similarity(gold, given[partners[g]], reads_text) if g in partners else 0
                for g, gold in enumerate(wanted)
            ),
        )


def _with_text(blocks: Sequence[Either], formula: str) -> tuple[list[Either], list[str]]:
    """Return the blocks that hold text, tables aside, and their plain texts."""
    others = [block for block in blocks if block.kind != "table"]
    texts = [(plain_formula if b.kind == formula else plain_text)(b.content) for b in others]
    return list(compress(others, texts)), [text for text in texts if text]
