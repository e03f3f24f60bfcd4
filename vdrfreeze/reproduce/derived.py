"""The deeper levels of a derived result, which is verified no deeper than its parents are."""

from collections.abc import Mapping, Sequence

from vdrfreeze.errors import BadInput, CheckFailed, RendererDrift, VdrfreezeError
from vdrfreeze.verifier.levels import DeepCheck

Parent = tuple[str, Mapping[str, DeepCheck]]  # its name, and its checks by depth


def after_parents(depth: str, parents: Sequence[Parent], own: DeepCheck) -> str:
    """Run one level for each parent, and then for the derived result itself.

    Every parent is checked, so that one which cannot be does not hide another that fails.
    """
    errors = []
    for name, checks in parents:
        try:
            checks[depth]()
        except VdrfreezeError as error:
            problem = f"parent {name}: {error.problem}"
            errors.append(type(error)(problem, error.advice, error.evidence))
    # `inputs` needs nothing from the parents, and deeper levels go on after drift and rely on it.
    detail = own() if depth == "inputs" or not errors else ""
    if errors:
        raise max(errors, key=_severity)
    return detail


def _severity(error: VdrfreezeError) -> int:
    """Rank a failure above what could not be checked, and that above the renderer's drift."""
    if isinstance(error, CheckFailed | BadInput):
        return 2
    return 0 if isinstance(error, RendererDrift) else 1
