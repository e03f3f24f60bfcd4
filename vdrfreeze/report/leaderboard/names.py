"""Names results so that a reader can tell them apart: by --name, or by how they differ."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from vdrfreeze.report.leaderboard.entries import Result

MAX_SETTINGS = 3  # in one name, unless it takes more to tell the results apart
MAX_VALUE_LENGTH = 24
DIGEST_LENGTH = 8

Facts = dict[str, str]  # by key: a value, as it is shown


def named(results: Sequence[Result]) -> list[Result]:
    """Return the results with names. Only those of one system, with equal settings, share one."""
    namesakes = defaultdict(list)
    for number, (_, manifest, _, _) in enumerate(results):
        namesakes[manifest.run.name or manifest.system.name].append(number)
    names: dict[int, str] = {}
    for stem, numbers in namesakes.items():
        endings = _differences([results[number] for number in numbers])
        names |= {n: f"{stem} {ending}".strip() for n, ending in zip(numbers, endings, strict=True)}
    return [result._replace(name=names[number]) for number, result in enumerate(results)]


def _differences(results: Sequence[Result]) -> list[str]:
    """Say how each result differs from the rest: by settings, else by folder, else by files."""
    settings = [_settings(result) for result in results]
    files = [{pin.path: pin.sha256 for pin in r.manifest.system.files} for r in results]
    labels = _label(settings)
    for label in dict.fromkeys(labels):
        alike = [number for number, other in enumerate(labels) if other == label]
        by_files = _label([files[number] for number in alike], DIGEST_LENGTH, at_least=1)
        if len(set(by_files)) == 1:
            continue
        folders = [_chosen_folder(results[number]) for number in alike]
        endings = folders if all(folders) and len(set(folders)) == len(alike) else by_files
        for number, ending in zip(alike, endings, strict=True):
            labels[number] = f"{label} ({ending})".strip()
    return labels


def _settings(result: Result) -> Facts:
    manifest = result.manifest
    facts = dict(_flatten(manifest.system.settings))
    if manifest.run.name:
        facts = {"system": manifest.system.name} | facts
    for task in manifest.tasks[:1]:
        facts |= _flatten(msgspec.to_builtins(task.render) or {})
    return facts


def _flatten(settings: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            is_word = isinstance(value, str) and value and value == value.strip()
            yield prefix + key, str(value) if is_word else msgspec.json.encode(value).decode()


def _label(
    facts: Sequence[Facts], length: int = MAX_VALUE_LENGTH, at_least: int = MAX_SETTINGS
) -> list[str]:
    """Write "key=value" for the keys that differ, the most telling and the shortest first.

    After `at_least` of them, a key is added only if it tells more results apart.
    """

    def distinct(keys: Sequence[str]) -> int:
        return len({tuple(one.get(key) for key in keys) for one in facts})

    def longest(key: str) -> int:
        return max(len(one.get(key, "")) for one in facts)

    differing = [key for key in {key: None for one in facts for key in one} if distinct([key]) > 1]
    chosen: list[str] = []
    for key in sorted(differing, key=lambda k: (longest(k) > length, -distinct([k]), longest(k))):
        is_wanted = len(chosen) < at_least and longest(key) <= length
        if is_wanted or distinct([*chosen, key]) > distinct(chosen):
            chosen.append(key)
    shown = {key: _shorten([one[key] for one in facts if key in one], length) for key in chosen}
    return [" ".join(f"{k}={shown[k][one[k]]}" for k in chosen if k in one) for one in facts]


def _shorten(values: Sequence[str], length: int) -> dict[str, str]:
    """Cut long values down to their starts, or else their ends, if those tell them apart."""
    starts = {v: v if len(v) <= length else f"{v[:length]}..." for v in values}
    ends = {v: v if len(v) <= length else f"...{v[-length:]}" for v in values}
    for short in (starts, ends):
        if len(set(short.values())) == len(short):
            return short
    return {value: value for value in values}


def _chosen_folder(result: Result) -> str:
    """Return the name of the result's folder, or nothing if it is only made of the result's id."""
    folder = result.signed.folder.resolve().name
    return "" if result.manifest.result_id.removeprefix("sha256:")[:12] in folder else folder
