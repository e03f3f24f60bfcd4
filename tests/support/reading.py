"""Reads a folder as a benchmark through the command line, and gives back what it was taken for."""

import io
import random
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from support import builders
from support.command import ask
from vdrfreeze.benchmarks import layouts, resolve

HEAD = "query,document,pages\n"


class Reading(NamedTuple):
    pool: list[str]
    grades: dict[str, dict[str, int]]  # by query, then by page
    facets: dict[str, dict[str, list[str]]]  # by query
    findings: dict[str, list[str]]  # the examples, by kind
    files: list[str]


def png(key):
    pixels = random.Random(key).randbytes(192)
    Image.frombytes("RGB", (8, 8), pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def named(task):
    return {finding["kind"]: finding["examples"] for finding in task["findings"]}


def read(files, *options, folder="bench"):
    """Add the files to the folder, pin it, and read what was pinned."""
    fetched = ask("fetch", f"{builders.write(folder, files)}/", "--update", *options)
    (locked,) = resolve.read_lockfile(Path(fetched["lockfiles"][0])).tasks
    task = layouts.read(locked.spec, locked.files, lambda pin: Path(folder, pin.path))
    return Reading(
        pool=[page.id for page in task.pages],
        grades={query.id: query.grades for query in task.queries},
        facets={query.id: query.facets for query in task.queries},
        findings=named(fetched["tasks"][0]),
        files=[pin.path for pins in locked.files.values() for pin in pins],
    )


def refusal(files, *options):
    """Return the whole error that the folder gives, as text."""
    error = ask("fetch", builders.write("bench", files), "--update", *options, code=2)["error"]
    return "\n".join([error["problem"], *error["evidence"], error["advice"]])
