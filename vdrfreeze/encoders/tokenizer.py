"""Loading `tokenizer.json`."""

from pathlib import Path

from tokenizers import Tokenizer

from vdrfreeze.errors import BadInput


def load(path: Path) -> Tokenizer:
    try:
        tokenizer: Tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise BadInput(f"{path.name} is not a tokenizer: {error}", "Restore the file.") from error
    # A file may ask for either. MiniLM's would drop all but 128 tokens of a page, unannounced.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
