"""Says how a published checkpoint must be run, where its own files do not.

recipes.toml holds the facts. Every way of running a model reads them here, with no need of torch.
"""

import re
from functools import cache
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Settings, convert, read_toml

TABLE = Path(__file__).with_name("recipes.toml")
# Retrievers on these models were trained with either attention, and their weights do not tell.
EITHER_ATTENTION = ("qwen3_5",)
CARD_NAME = re.compile(r"^model-index:\s+- name: (\S+)", re.M)

Attention = Literal["causal", "bidirectional"]


class Recipe(Settings, frozen=True):
    """Gives the settings of a checkpoint's published scores. None leaves one to its files."""

    revision: str | None = None  # the commit that MTEB evaluates
    query_prefix: str | None = None
    page_prefix: str | None = None  # only a text model has one, which may be empty
    attention: Attention | None = None  # of the language model's full-attention layers
    visual_tokens: int | None = None  # the most that one page may become
    trained_widths: list[int] = []  # the lengths to which its vectors were trained to be cut
    # The keys whose values are the makers', and which MTEB's wrapper does not apply:
    not_in_mteb: list[Literal["query_prefix", "attention", "visual_tokens"]] = []

    def in_mteb(self) -> "Recipe":
        """Return the part of the recipe that MTEB's wrapper follows."""
        return replace(self, **{str(key): None for key in self.not_in_mteb})


@cache
def published() -> dict[str, Recipe]:
    """Return the recipe of every known checkpoint, by its Hub id."""
    return convert(read_toml(TABLE), dict[str, Recipe], TABLE.name, "Install vdrfreeze again.")


def find(hub_id: str) -> Recipe:
    """Return the recipe for a Hub id in any letter case, or an empty one if it is unknown."""
    by_id = {name.casefold(): recipe for name, recipe in published().items()}
    return by_id.get(hub_id.casefold(), Recipe())


def recognise(folder: str, config: dict[str, Any], saved: dict[str, Any], card: str) -> Recipe:
    """Return the recipe of the text model that a folder holds, or an empty one if it is unknown.

    The model is known by the folder's name, by its model card, or by the name in its config.json.
    `saved` is its config_sentence_transformers.json, and any prompts in that come first.
    """
    prompts = saved.get("prompts")
    if isinstance(prompts, dict) and any(prompts.values()):
        return Recipe()
    by_name = {
        hub_id.partition("/")[2].casefold(): recipe
        for hub_id, recipe in published().items()
        if recipe.page_prefix is not None
    }
    names = [folder, *CARD_NAME.findall(card), str(config.get("_name_or_path"))]
    last_parts = (re.split(r"/|--|__", name.rstrip("/"))[-1].casefold() for name in names)
    return next((by_name[name] for name in last_parts if name in by_name), Recipe())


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
