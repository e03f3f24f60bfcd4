"""Says how a published checkpoint must be run, where its own files do not.

recipes.toml holds the facts. Every way of running a model reads them here, with no need of torch.
"""

from functools import cache
from pathlib import Path
from typing import Any, Literal

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Settings, convert, read_toml

TABLE = Path(__file__).with_name("recipes.toml")
# Retrievers on these models were trained with either attention, and their weights do not tell.
EITHER_ATTENTION = ("qwen3_5",)

Attention = Literal["causal", "bidirectional"]


class Recipe(Settings, frozen=True):
    """Gives the settings of a checkpoint's published scores. None leaves one to its files."""

    revision: str | None = None  # the commit that MTEB evaluates
    query_prefix: str | None = None
    attention: Attention | None = None  # of the language model's full-attention layers
    visual_tokens: int | None = None  # the most that one page may become
    trained_widths: list[int] = []  # the lengths to which its vectors were trained to be cut


@cache
def published() -> dict[str, Recipe]:
    """Return the recipe of every known checkpoint, by its Hub id."""
    return convert(read_toml(TABLE), dict[str, Recipe], TABLE.name, "Install vdrfreeze again.")


def find(hub_id: str) -> Recipe:
    """Return the recipe for a Hub id in any letter case, or an empty one if it is unknown."""
    by_id = {name.casefold(): recipe for name, recipe in published().items()}
    return by_id.get(hub_id.casefold(), Recipe())


def attention(name: str, config: dict[str, Any], recipe: Recipe, advice: str) -> Attention | None:
    """Return the attention that the recipe gives, or else the one that config.json declares.

    None means that of the architecture. Raises BadInput, with `advice` on how the user can say it,
    if the checkpoint called `name` could have either.
    """
    if recipe.attention:
        return recipe.attention
    for table in (config, config.get("text_config") or {}):
        contract = table.get("retrieval_attention_contract")  # as vLLM reads it
        if contract == "bidirectional" or table.get("is_causal") is False:
            return "bidirectional"
        if contract == "causal" or table.get("is_causal") is True:
            return "causal"
    if config.get("model_type") in EITHER_ATTENTION:
        raise BadInput(
            f"{name} does not say whether its attention is causal or bidirectional",
            f"Retrievers of this architecture come in both kinds: see its model card. {advice}",
        )
    return None
