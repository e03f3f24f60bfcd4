"""What `verify` finds out. These records are its JSON."""

from vdrfreeze.errors import CheckFailed, Unavailable
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.manifest import Check, Level
from vdrfreeze.verify_options import SampleSize


class TaskSample(Record, frozen=True):
    """What encoding a sample again showed about the nDCG@10 of one score."""

    task: str
    index: str
    protocol: str
    queries: tuple[int, int]  # those that were encoded again, and all
    pages: tuple[int, int]
    signed: float  # on the sampled queries
    fresh: float  # the same, with the vectors that were encoded again
    max_inflation: float  # of the whole score, at the sample's confidence
    max_inflation_if_pages_true: float  # if the pages outside the sample are as signed

    def __str__(self) -> str:
        return f"{self.task}, {self.index}, {self.protocol}"


class EncoderSample(Record, frozen=True):
    """What the depth `encoder` showed."""

    size: SampleSize
    seed: int
    confidence: float
    encoded: int  # distinct pages and queries
    exact: int  # those of them that have the signed bits
    tasks: list[TaskSample]


class Verdict(Record, frozen=True):
    """All that `verify` found out about one result."""

    path: str
    ok: bool  # every level that was asked for passed
    result_id: str | None  # known only from a manifest that a trusted key signed
    signers: list[str]
    levels: list[Level]
    claims: list[str] = []  # the benchmark, the system and the headline scores, as signed
    stated: list[str] = []  # what rests on the signer's word, at the depth that was reached
    rules: list[Check] = []  # of the policy
    only_tasks: list[str] | None = None  # if the deeper levels checked only these
    sample: EncoderSample | None = None
    extra_files: list[str] = []  # in the result's folder, and not signed
    warnings: list[str] = []

    @property
    def failed(self) -> bool:
        """Whether something is false, and not merely unchecked."""
        return any(level.status == "failed" for level in self.levels)

    def passed(self, name: str) -> bool:
        """Say whether this depth, or the policy, was checked and holds."""
        return any(level.name == name and level.status == "passed" for level in self.levels)

    def require_ok(self) -> None:
        """Raise CheckFailed if a level failed, and Unavailable if one could not be checked."""
        problems = [f"{level.name}: {line}" for level in self.levels for line in level.problems]
        if self.failed:
            raise CheckFailed(f"{self.path} does not verify", evidence=problems)
        if not self.ok:
            raise Unavailable(f"{self.path} could not be checked", evidence=problems)
