"""A policy's rules on what the depth `encoder` proved."""

from collections.abc import Iterator
from functools import partial

from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.policy import Policy
from vdrfreeze.formats.verdict import EncoderSample
from vdrfreeze.verifier.policy.gate import Rule


def sample_rules(policy: Policy, sample: EncoderSample | None) -> Iterator[Rule]:
    """Yield those that the policy has. `sample` is None unless the depth `encoder` passed."""
    if (limit := policy.max_inflation) is not None:
        yield f"max_inflation = {limit}", partial(_inflated, sample, limit)
    if policy.exact_vectors:
        yield "exact_vectors", partial(_inexact, sample)


def _inflated(sample: EncoderSample | None, limit: float) -> Iterator[str]:
    for task in _passed(sample).tasks:
        if task.max_inflation > limit:
            yield f"{task}: nDCG@10 is signed as {task.signed:.4f}, and is proved {task.proof}"


def _inexact(sample: EncoderSample | None) -> Iterator[str]:
    if differing := _passed(sample).encoded - _passed(sample).exact:
        yield f"{differing:,} of the pages, queries and pairs made again are not equal to the bit"


def _passed(sample: EncoderSample | None) -> EncoderSample:
    if sample is None:
        raise Unavailable("the depth encoder did not pass")
    return sample
