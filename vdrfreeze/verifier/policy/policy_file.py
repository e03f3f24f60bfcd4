"""Reads a policy with the keys and lockfiles that it names. Any mistake raises an error at once."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats import index, lockfile
from vdrfreeze.formats.base import convert, read_toml, require_version
from vdrfreeze.formats.policy import Baseline, Ceiling, Floor, Policy
from vdrfreeze.verifier import keys, signed_result
from vdrfreeze.verifier.keys import trusted_keys
from vdrfreeze.verifier.policy.gate import Gate

ADVICE = (
    f"A policy's keys are {', '.join(Policy.__struct_fields__)}. Each of [[floors]] has "
    f"{', '.join(Floor.__struct_fields__)}; each of [[ceilings]] has "
    f"{', '.join(Ceiling.__struct_fields__)}; and [baseline] has "
    f"{', '.join(Baseline.__struct_fields__)}."
)
KEY_PREFIXES = ("-----BEGIN", "ssh-ed25519 ", "ecdsa-sha2-")
IndexRule = TypeVar("IndexRule", Floor, Ceiling)


def read(path: Path, given_keys: Sequence[Path] = ()) -> Gate:
    """Return a policy's gate. It trusts the keys that it names, or else `trusted_keys`."""
    policy = _parse(path)
    if policy.keys and given_keys:
        raise BadInput(f"{path} names the trusted keys", "Leave out --key.")
    folder = path.parent
    if baseline := policy.baseline:
        spelt = {name: _one_index(getattr(baseline, name), path) for name in ("index", "against")}
        policy = replace(policy, baseline=replace(baseline, **spelt))
    return Gate(
        replace(policy, floors=_by_index(policy.floors), ceilings=_by_index(policy.ceilings)),
        [_key(entry, folder) for entry in policy.keys] or trusted_keys(given_keys),
        {name: lockfile.read(folder / name) for name in policy.lockfiles},
        folder,
    )


def baseline_folder(path: Path) -> Path | None:
    """Return the folder of the result that a policy names as its baseline, if it names one."""
    baseline = _parse(path).baseline
    return signed_result.folder_of(path.parent / baseline.result) if baseline else None


def _parse(path: Path) -> Policy:
    example = "A policy is a TOML file with rules such as floors = [{ at_least = 0.5 }]."
    if not path.is_file():
        raise Unavailable(f"there is no policy {path}", f"Check the path. {example}")
    document = read_toml(path)
    require_version(document, 2, path)
    if all(key == "version" or value == [] for key, value in document.items()):
        raise BadInput(f"the policy {path} is empty", example)
    return convert(document, Policy, path, ADVICE)


def _key(entry: str, folder: Path) -> keys.PublicKey:
    if entry.lstrip().startswith(KEY_PREFIXES):
        return keys.parse_public(entry.encode(), "a key in the policy")
    return keys.load_public(folder / entry)


def _by_index(rules: Sequence[IndexRule]) -> list[IndexRule]:
    """Make a rule for each index of a sweep."""
    return [replace(rule, index=name) for rule in rules for name in _indexes(rule.index)]


def _one_index(given: str | None, path: Path) -> str | None:
    if given is None:
        return None
    name, *others = _indexes(given)
    if others:
        raise BadInput(f"{path}: the baseline's {given!r} is a sweep", f"Name one, such as {name}.")
    return name


def _indexes(given: str) -> list[str]:
    """Return the indexes that a text names, spelt as results spell them."""
    return [given] if given == index.IMPORTED else list(map(str, index.parse(given)))
