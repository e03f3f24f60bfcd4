"""Says what a policy vouches for, and what one of version 1 leaves open."""

from collections.abc import Iterator

from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.verifier import leakage
from vdrfreeze.verifier.policy.gate import Gate


def vouched_for(gate: Gate, manifest: Manifest) -> Iterator[str]:
    """Yield what a policy that is met has compared a result with, as `fields.toml` names it."""
    if not any(gate.coverage(manifest).unpinned()):
        yield "lockfile"
    if gate.policy.is_strict or gate.policy.leakage_audits:
        yield "audit"


def warnings(gate: Gate, manifest: Manifest, checked_encoder: bool) -> Iterator[str]:
    """Yield what a policy of version 1 leaves open for this result, and version 2 would not."""
    rules = gate.policy
    if rules.is_strict:
        return
    has_loose_floor = any(floor.protocol is None for floor in rules.floors)
    has_loose_variant = leakage.unleaked_tasks(manifest) and not rules.leakage_audits
    has_other_results = rules.baseline or rules.clean_audits
    gaps = {
        "tasks that no lockfile pins": any(gate.coverage(manifest).unpinned()),
        "a floor under whichever protocol the signer ran": has_loose_floor,
        "an encoder that was not run": rules.encoder and not checked_encoder,
        "+unleaked without its audit": has_loose_variant,
        "a baseline or an audit with one signature": rules.threshold > 1 and has_other_results,
    }
    for gap, is_open in gaps.items():
        if is_open:
            yield f"this policy has version 1, which accepts {gap}; version = 2 does not"
