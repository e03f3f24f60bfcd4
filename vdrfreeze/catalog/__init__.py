"""Describes the built-in benchmarks as data: where their files are, and their tasks."""

from vdrfreeze.catalog.lookup import (
    Choice,
    choose,
    copy_for,
    entries,
    families,
    is_within,
    suggest,
    suite_tasks,
    suites,
)

__all__ = [
    "Choice",
    "choose",
    "copy_for",
    "entries",
    "families",
    "is_within",
    "suggest",
    "suite_tasks",
    "suites",
]
