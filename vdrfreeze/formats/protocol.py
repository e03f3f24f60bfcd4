"""The protocols: every rule on which the published evaluators differ, as data."""

from typing import Literal

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Record


class ImageRules(Record, frozen=True):
    """How a stored image becomes RGB pixels."""

    alpha: Literal["on-white", "dropped"] = "on-white"
    exif_orientation: Literal["applied", "ignored"] = "applied"


class Protocol(Record, frozen=True):
    """One evaluator's rules for reading a task, ranking its pages and measuring the rankings."""

    name: str
    images: ImageRules = ImageRules()

    # Paired rows: which are left out as empty, and what a repeated query text or page becomes
    empty_query: Literal["null", "blank", "blank-or-none"] = "blank"
    repeated_text: Literal["one-per-row", "all-pages", "last-page"] = "one-per-row"
    repeated_page: Literal["first-row", "best-row"] = "first-row"
    skips_page_named_as_query: bool = False  # a page whose id is the query's text
    follows_identical_ids: bool = False  # skips the page with a query's id, where MTEB's task does

    # Ranking
    clamps_negative_scores: bool = False  # to 0, except on the first page
    mrr_ties: Literal["page-id", "row-order"] = "page-id"

    # Measures
    reads_grade_0_as: int = 0
    gain: Literal["linear", "exponential"] = "linear"
    map_divisor: Literal["relevant", "relevant-or-k"] = "relevant"
    family_mean: Literal["by-subset", "by-pool"] = "by-subset"  # by-pool ignores a group's parts


STANDARD = Protocol("standard")

PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        STANDARD,
        Protocol(
            "mteb",
            images=ImageRules(alpha="dropped"),
            empty_query="null",
            repeated_text="all-pages",
            follows_identical_ids=True,
        ),
        Protocol(
            "evie",
            images=ImageRules(alpha="dropped", exif_orientation="ignored"),
            empty_query="blank-or-none",
            reads_grade_0_as=1,
            gain="exponential",
            map_divisor="relevant-or-k",
            family_mean="by-pool",
        ),
        Protocol(
            "vidore-legacy",
            images=ImageRules(alpha="dropped"),
            empty_query="null",
            repeated_text="last-page",
            repeated_page="best-row",
            skips_page_named_as_query=True,
            clamps_negative_scores=True,
            mrr_ties="row-order",
        ),
    )
}


def named(name: str) -> Protocol:
    """Return the protocol with this name. Raises BadInput if there is none."""
    if name not in PROTOCOLS:
        raise BadInput(f"there is no protocol {name!r}", f"Use one of {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[name]
