"""The table of the kinds of result. A result's predicate type says which it is."""

from collections.abc import Callable
from typing import NamedTuple

from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats.answers import PREDICATE_TYPE as ANSWERS_TYPE
from vdrfreeze.formats.answers import Answers
from vdrfreeze.formats.leakage import PREDICATE_TYPE as LEAKAGE_TYPE
from vdrfreeze.formats.leakage import Audit
from vdrfreeze.formats.manifest import PREDICATE_TYPE as RETRIEVAL_TYPE
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.verifier import answers, leakage, retrieval
from vdrfreeze.verifier.signed_result import SignedResult

AnyManifest = Manifest | Answers | Audit


class ResultKind(NamedTuple):
    """How one kind of result is read and checked. `reproduce.checks` has its deeper levels."""

    name: str
    predicate_type: str
    manifest: Callable[[SignedResult], AnyManifest]
    check_metrics: Callable[[SignedResult], str]


RETRIEVAL = ResultKind("retrieval", RETRIEVAL_TYPE, SignedResult.retrieval, retrieval.check)
ANSWERS = ResultKind("answers", ANSWERS_TYPE, lambda r: r.manifest(Answers), answers.check)
LEAKAGE = ResultKind("leakage", LEAKAGE_TYPE, lambda r: r.manifest(Audit), leakage.check)
KINDS = {kind.predicate_type: kind for kind in (RETRIEVAL, ANSWERS, LEAKAGE)}


def of(result: SignedResult) -> ResultKind:
    """Return a result's kind. Raises CheckFailed if what was signed is none of ours."""
    name = result.statement.predicate_type
    if name not in KINDS:
        raise CheckFailed(f"what was signed is a {name}, which this vdrfreeze does not know")
    return KINDS[name]
