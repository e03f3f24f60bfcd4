"""Words the differences between the signer's libraries and ours, which may explain a mismatch."""

from collections.abc import Mapping

from vdrfreeze.formats.manifest import Manifest

ADVICE = "Verify with the signer's release of vdrfreeze."


def between(manifest: Manifest, ours: Mapping[str, str]) -> str:
    """Name each of these libraries whose version here is not the signer's. It may be none."""
    theirs = manifest.run.versions
    differing = (name for name, number in ours.items() if theirs.get(name) != number)
    return "; ".join(f"{name} {theirs.get(name)} there, {ours[name]} here" for name in differing)
