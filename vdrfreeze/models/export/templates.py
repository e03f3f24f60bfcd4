"""Reads a visual model's prompts from what sentence-transformers makes of a page and a query.

That library renders them from the checkpoint's chat template and its saved prompts.
"""

import re
from typing import Any, NamedTuple

from PIL import Image

QUERY = "Zebra"  # a word that no prompt is expected to hold
# What a processor puts in an image token's place: tiles with their tags, or the token repeated.
EXPANSIONS = {
    "<image>": r"(?s)<fake_token_around_image>.*<fake_token_around_image>|(<image>)+",
    "<|image_pad|>": r"(<\|image_pad\|>)+",
}


class Templates(NamedTuple):
    """Holds the text around a page and a query, with every marker spelt out."""

    page: str  # with the image token once
    query_prefix: str
    query_suffix: str


def read(model: Any, page: Image.Image) -> Templates:
    """Return the prompts of a `MultiVectorEncoder`, by having it tokenize a page and a query."""

    def rendered(item: Any, task: str, *prompt_names: str) -> str:
        features = model.preprocess([item], prompt=prompt(model, *prompt_names), task=task)
        text: str = model.tokenizer.backend_tokenizer.decode(
            features["input_ids"][0].tolist(), skip_special_tokens=False
        )
        return text

    page_prompt = rendered(page, "document", "document", "passage", "corpus")
    for token, expansion in EXPANSIONS.items():
        page_prompt = re.sub(expansion, token, page_prompt)
    prefix, _, suffix = rendered(QUERY, "query", "query").partition(QUERY)
    return Templates(page_prompt, prefix, suffix)


def prompt(model: Any, *names: str) -> str:
    """Return the first of these prompts that a model has, or else its default one."""
    name = next((name for name in names if name in model.prompts), model.default_prompt_name)
    return model.prompts.get(name) or ""
