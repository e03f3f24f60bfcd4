"""Names results so that a reader can tell them apart: by --name, or by how they differ."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from vdrfreeze.formats.benchmark import data_id
from vdrfreeze.formats.settings import flatten
from vdrfreeze.results.result import Result

MAX_SETTINGS = 3  # in one name, unless it takes more to tell the results apart
MAX_VALUE_LENGTH = 24
DIGEST = re.compile("([0-9a-f]{8})[0-9a-f]{56}")  # of which a name shows the start

Facts = dict[str, str]  # by key: a value, as it is shown


def named(results: Sequence[Result]) -> list[Result]:
    """Return the results with names. Namesakes on the same data get what differs added."""
    namesakes = defaultdict(list)
    for number, result in enumerate(results):
        manifest = result.manifest
        data = frozenset(data_id(t.spec, t.files) for t in manifest.tasks if not t.variant)
        namesakes[manifest.name, data].append(number)
    names: dict[int, str] = {}
    for (stem, _), numbers in namesakes.items():
        endings = _differences([results[number] for number in numbers])
        for number, ending in zip(numbers, endings, strict=True):
            names[number] = f"{stem} {ending}" if ending else stem
    return [
        dataclasses.replace(result, name=names[number]) for number, result in enumerate(results)
    ]


def sort_key(name: str) -> str:
    """Return a key under which step-900 sorts before step-1000."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _differences(results: Sequence[Result]) -> list[str]:
    """Say how each result differs from the rest: by settings, else by folder, else by a digest."""
    facts = [_facts(result) for result in results]
    settings = [{k: v for k, v in one.items() if not DIGEST.search(v)} for one in facts]
    digests = [{k: d[1] for k, v in one.items() if (d := DIGEST.search(v))} for one in facts]
    labels = _labels(settings, MAX_SETTINGS)
    for label in dict.fromkeys(labels):
        alike = [number for number, other in enumerate(labels) if other == label]
        by_digest = _labels([digests[number] for number in alike], at_least=1)
        if len(set(by_digest)) == 1:
            continue
        folders = [_chosen_folder(results[number]) for number in alike]
        endings = folders if all(folders) and len(set(folders)) == len(alike) else by_digest
        for number, ending in zip(alike, endings, strict=True):
            labels[number] = f"{label} ({ending})".strip() if ending else label
    return labels


def _facts(result: Result) -> Facts:
    """Return the system's settings and files, and how pages were rendered for it."""
    manifest = result.manifest
    facts = {"system": manifest.system.name}
    for key, value in _flatten(manifest.system.settings):
        facts[key.removeprefix("declared.")] = value  # where an encoder object's own settings lie
    for task in manifest.tasks[:1]:
        facts |= _flatten(msgspec.to_builtins(task.render) or {})
        if text := task.results[0].text:
            facts |= {"text": text.mode, **dict(_flatten(msgspec.to_builtins(text.chunking or {})))}
            facts |= {"text files": text.sha256} if text.files else {}
    return facts | {pin.path: pin.sha256 for pin in manifest.system.files}


def _flatten(nested: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    for key, value in flatten(nested).items():
        is_bare = isinstance(value, str) and value and value == value.strip()
        yield key, str(value) if is_bare else msgspec.json.encode(value).decode()


def _labels(facts: Sequence[Facts], at_least: int) -> list[str]:
    """Write "key=value" for the keys that differ, the most telling and the shortest first.

    A long value, or one past the first `at_least`, is added only if it tells more results apart.
    """

    def distinct(*keys: str) -> int:
        return len({tuple(one.get(key) for key in keys) for one in facts})

    def is_long(key: str) -> bool:
        return any(len(one.get(key, "")) > MAX_VALUE_LENGTH for one in facts)

    differing = [key for key in dict.fromkeys(k for one in facts for k in one) if distinct(key) > 1]
    chosen: list[str] = []
    for key in sorted(differing, key=lambda key: (is_long(key), -distinct(key), len(key))):
        is_wanted = len(chosen) < at_least and not is_long(key)
        if is_wanted or distinct(*chosen, key) > distinct(*chosen):
            chosen.append(key)
    shown = {key: _shorten([one[key] for one in facts if key in one]) for key in chosen}
    return [" ".join(f"{k}={shown[k][one[k]]}" for k in chosen if k in one) for one in facts]


def _shorten(values: Sequence[str]) -> dict[str, str]:
    """Cut long values down to their starts, or else their ends, if those tell them apart."""
    whole = {value: value for value in values}
    long = [value for value in values if len(value) > MAX_VALUE_LENGTH]
    starts = whole | {value: f"{value[:MAX_VALUE_LENGTH]}..." for value in long}
    ends = whole | {value: f"...{value[-MAX_VALUE_LENGTH:]}" for value in long}
    return next(short for short in (starts, ends, whole) if len(set(short.values())) == len(short))


def _chosen_folder(result: Result) -> str:
    """Return the name of the result's folder, or nothing if it is made of the result's id."""
    folder = result.path.resolve().name
    return "" if result.manifest.result_id.removeprefix("sha256:")[:12] in folder else folder
