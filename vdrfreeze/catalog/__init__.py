"""The built-in benchmarks, as data: where their files lie, and which tasks make each family."""

from vdrfreeze.catalog.lookup import (
    Choice,
    choose,
    copy_for,
    entries,
    families,
    is_within,
    members,
    suggest,
    suites,
)

__all__ = [
    "Choice",
    "choose",
    "copy_for",
    "entries",
    "families",
    "is_within",
    "members",
    "suggest",
    "suites",
]
