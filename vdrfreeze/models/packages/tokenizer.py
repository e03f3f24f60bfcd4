"""Loads a Hugging Face `tokenizer.json`."""

from pathlib import Path

from tokenizers import Tokenizer

from vdrfreeze.errors import BadInput


def load(path: Path) -> Tokenizer:
    """Load a tokenizer with truncation and padding off, whatever the file asks for.

    MiniLM's file, for one, would silently drop all but 128 tokens of a page. Raises BadInput if the
    file cannot be loaded.
    """
    try:
        tokenizer: Tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        advice = "Replace it with the model's own tokenizer.json."
        raise BadInput(f"{path.name} is not a tokenizer: {error}", advice) from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
