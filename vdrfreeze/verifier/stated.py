"""Says which fields of a manifest rest on the signer's word. `fields.toml` has every field."""

from collections.abc import Collection, Iterator
from pathlib import Path

from vdrfreeze.catalog import identity
from vdrfreeze.formats.base import Settings, convert, read_toml
from vdrfreeze.formats.leakage import Audit
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.verifier import leakage, structure
from vdrfreeze.verifier.kinds import AnyManifest

FIELDS = Path(__file__).with_name("fields.toml")


class FieldGroup(Settings, frozen=True):
    """Some fields that are checked in the same way."""

    words: str  # what people call them
    fields: list[str]
    checked_by: list[str] = []  # any one of these is enough; none: they are always stated


def field_groups(kind: str) -> list[FieldGroup]:
    """Return the table of one kind of result."""
    return convert(read_toml(FIELDS)[kind], list[FieldGroup], FIELDS, "")


def stated(kind: str, manifest: AnyManifest, checked_by: Collection[str]) -> list[str]:
    """Return the words for the fields that neither these checks nor the catalog vouch for."""
    known = set(checked_by)
    if "metrics" in known:
        known.update(_known_without_help(manifest))
    return [group.words for group in field_groups(kind) if known.isdisjoint(group.checked_by)]


def _known_without_help(manifest: AnyManifest) -> Iterator[str]:
    """Yield what the `metrics` depth could compare this manifest with, or did not need to."""
    if not isinstance(manifest, Audit) and all(map(identity.entry_for, manifest.tasks)):
        yield "catalog"
    if isinstance(manifest, Manifest) and not leakage.unleaked_tasks(manifest):
        yield "audit"
    if isinstance(manifest, Manifest):
        tasks = {task.name: task for task in manifest.tasks}
        means = manifest.summary.items()
        names = [structure.group_name(label, tasks[mean.members[0]]) for label, mean in means]
        if all(structure.known_group(name, manifest.tasks) for name in names):
            yield "names"
