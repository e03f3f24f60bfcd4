"""Grades one parsed page against its reference blocks: text, formulas, order and tables."""

from collections.abc import Sequence
from statistics import fmean
from typing import TypeVar

from rapidfuzz.distance import Levenshtein

from vdrfreeze.answers.parsing import markdown, pairing, teds
from vdrfreeze.answers.parsing.markdown import MarkdownBlock, plain_formula, plain_text
from vdrfreeze.formats.manifest import Metrics
from vdrfreeze.formats.task import ReferenceBlock

FORMULA = "equation_isolated"  # OmniDocBench's category for a display formula
# Captions, footnotes, headers and the like take part in pairing, and are then left out.
SCORED_KINDS = (FORMULA, "text_block", "title", "code_txt", "code_txt_caption", "reference")
AnyBlock = TypeVar("AnyBlock", ReferenceBlock, MarkdownBlock)


def grade(references: Sequence[ReferenceBlock], predicted: str) -> Metrics:
    """Grade a page of predicted Markdown. Each value is from 0 to 1.

        text_edit, formula_edit  edits over length, each summed over the paired blocks; 0 is best
        reading_order_edit       the edit distance of the text blocks' order; 0 is best
        teds, teds_structure     the mean TEDS of the tables, with and without text; 1 is best

    A value is left out if the references hold nothing of its kind.
    """
    blocks = list(markdown.split_blocks(predicted))
    return _grade_text(references, blocks) | _grade_tables(references, blocks)


def _grade_text(
    all_references: Sequence[ReferenceBlock], all_blocks: Sequence[MarkdownBlock]
) -> Metrics:
    """Pair the blocks other than tables, and measure their text, formulas and reading order."""
    references, reference_texts = _with_plain_texts(all_references, FORMULA)
    blocks, block_texts = _with_plain_texts(all_blocks, "formula")
    text_pairs = []
    formula_pairs = []
    expected_order: list[int] = []
    predicted_order: list[int] = []
    for indexes, span in pairing.pair(reference_texts, block_texts):
        paired = [references[index] for index in indexes]
        kinds = {reference.kind for reference in paired}
        expected = "".join(reference_texts[index] for index in indexes)
        predicted = "".join(block_texts[index] for index in span)
        if kinds == {FORMULA} and (not span or blocks[span[0]].kind == "formula"):
            formula_pairs.append((expected, predicted))
        elif kinds.intersection(SCORED_KINDS):
            text_pairs.append((expected, predicted))
            order = [block.order for block in paired if block.kind in SCORED_KINDS and block.order]
            expected_order += order
            if span:
                predicted_order += order

    values = {}
    if text_pairs:
        values["text_edit"] = _edit_rate(text_pairs)
    if formula_pairs:
        values["formula_edit"] = _edit_rate(formula_pairs)
    if expected_order:
        values["reading_order_edit"] = Levenshtein.normalized_distance(
            sorted(expected_order), predicted_order
        )
    return values


def _edit_rate(pairs: Sequence[tuple[str, str]]) -> float:
    """Divide the edits in all pairs by the total length of each pair's longer text."""
    edits = sum(Levenshtein.distance(a, b) for a, b in pairs)
    return edits / sum(max(len(a), len(b)) for a, b in pairs)


def _grade_tables(references: Sequence[ReferenceBlock], blocks: Sequence[MarkdownBlock]) -> Metrics:
    """Pair the tables one to one, and average their TEDS. A reference left over scores 0."""
    expected = [teds.parse_table(block.content) for block in references if block.kind == "table"]
    if not expected:
        return {}
    predicted = [teds.parse_table(block.content) for block in blocks if block.kind == "table"]
    expected_texts = [teds.serialise(table) for table in expected]
    predicted_texts = [teds.serialise(table) for table in predicted]
    partners = dict(pairing.assign(expected_texts, predicted_texts))

    def mean_similarity(with_text: bool) -> float:
        return fmean(
            teds.similarity(table, predicted[partners[n]], with_text) if n in partners else 0
            for n, table in enumerate(expected)
        )

    return {
        "teds": mean_similarity(with_text=True),
        "teds_structure": mean_similarity(with_text=False),
    }


def _with_plain_texts(
    blocks: Sequence[AnyBlock], formula_kind: str
) -> tuple[list[AnyBlock], list[str]]:
    """Return the blocks, other than tables, whose plain text is not empty, and those texts."""
    kept = []
    texts = []
    for block in blocks:
        if block.kind == "table":
            continue
        normalise = plain_formula if block.kind == formula_kind else plain_text
        text = normalise(block.content)
        if text:
            kept.append(block)
            texts.append(text)
    return kept, texts
