"""Finds the texts that could be queries in training data that is written as chat turns."""

import json
import re
from contextlib import suppress
from typing import Any

TURN = "turn"  # the column under which a turn's text is given
SPEAKER_KEYS = ("role", "from", "speaker")
TEXT_KEYS = ("content", "value", "text", "message")
CHAT_COLUMNS = ("conversation", "conversations", "messages", "dialog", "dialogue", "chat")
# Columns that hold a prompt in instruction data. They count only in a row that has no other query.
PROMPT_COLUMNS = ("user", "human", "instruction", "input", "problem")
PLACEHOLDER = re.compile(r"<img>[^<]*</img>|<\|?(?:image|img|video)[\w-]*\|?>")
BETWEEN_PARTS = re.compile(r"\n|(?<=[?\uff1f])|(?<=[.:!])\s")
MIN_PART_CHARACTERS = 12


def is_turn(record: dict[str, Any]) -> bool:
    """Say whether an object is a user's or an assistant's turn, which may be a written query."""
    return any(key in record and record[key] != "system" for key in SPEAKER_KEYS)


def is_prompt(column: str, value: Any) -> bool:
    """Say whether a value is an instruction's text, and not a name such as "user-12"."""
    is_text = isinstance(value, str) and (" " in value or not value.isascii())
    return column in PROMPT_COLUMNS and is_text


def unpacked(column: str, value: Any) -> Any:
    """Return the turns that a CSV cell holds as JSON, or else the value as it is."""
    if column in CHAT_COLUMNS and isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def queries(turn: str) -> list[str]:
    """Return a turn's text without image placeholders, and then each of its lines and sentences.

    A question often stands between instructions, which would hide it from a whole-text match.
    """
    whole = PLACEHOLDER.sub("", turn).strip()
    parts = (part.strip() for part in [*whole.split("\n"), *BETWEEN_PARTS.split(whole)])
    long_enough = [part for part in parts if len(part) >= MIN_PART_CHARACTERS]
    return list(dict.fromkeys([whole, *long_enough])) if whole else []
