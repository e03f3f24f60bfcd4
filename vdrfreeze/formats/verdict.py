"""What `verify` finds out. These records are its JSON."""

import math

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
    signed: float
    fresh: float  # with the vectors that were encoded again, and the signed ones for the rest
    at_least: float  # what the model scores, at the sample's confidence,
    pages_taken_out: int  # with at most this many pages taken out of the pool
    max_inflation: float  # how far `signed` lies above `at_least`

    def __str__(self) -> str:
        return f"{self.task}, {self.index}, {self.protocol}"

    @property
    def is_partial(self) -> bool:
        """Whether some pages were not encoded again."""
        return self.pages[0] < self.pages[1]

    @property
    def doubt(self) -> tuple[float, int]:
        """A key that is the larger, the less of the signed score is proved."""
        return self.max_inflation, self.pages_taken_out

    @property
    def floor(self) -> str:
        """`at_least` to four places. It is rounded down, so that the words stay true."""
        return f"{math.floor(self.at_least * 1e4 + 1e-9) / 1e4:.4f}"

    @property
    def proof(self) -> str:
        """What is proved of the score, in words."""
        if not self.is_partial:
            return f"{self.at_least:.4f} anew"
        taken_out = f"{self.pages_taken_out:,} of {self.pages[1]:,} pages"
        return f"at least {self.floor}, with at most {taken_out} taken out"


class EncoderSample(Record, frozen=True):
    """What the depth `encoder` showed."""

    size: SampleSize
    seed: int
    confidence: float
    encoded: int  # distinct pages and queries, and a reranker's pairs
    exact: int  # those of them that have the signed bits
    tasks: list[TaskSample]

    @property
    def worst_first(self) -> list[TaskSample]:
        """The scores, starting with those of which the least is proved."""
        return sorted(self.tasks, key=lambda task: task.doubt, reverse=True)

    @property
    def statement(self) -> str:
        """Say what was encoded again, and what that proves of the worst score."""
        worst = self.worst_first[0]
        where = f" ({worst})" if len(self.tasks) > 1 else ""
        proved = f"nDCG@10 is {worst.signed:.4f} as signed and {worst.proof}{where}"
        exact = f"{self.exact:,} of {self.encoded:,} pages and queries to the bit"
        if self.size == "all":
            return f"everything was encoded again, {exact}; {proved}"
        sampled = f"a sample was encoded again, {exact}"
        return f"{sampled}; {proved}, at {self.confidence:.0%} confidence; seed {self.seed}"


class Claim:
    """One thing that a result claims. JSON has it as one line, "label: text"."""

    def __init__(self, label: str, text: str) -> None:
        self.label = label
        self.text = text

    def __str__(self) -> str:
        return f"{self.label}: {self.text}"


class Verdict(Record, frozen=True):
    """All that `verify` found out about one result."""

    path: str
    ok: bool  # every level that was asked for passed
    result_id: str | None  # known only from a manifest that a trusted key signed
    signers: list[str]
    levels: list[Level]
    claims: list[Claim] = []  # the benchmark, the system and the headline scores, as signed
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
