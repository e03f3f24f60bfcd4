"""A policy's rules on how well the depth `encoder` checked a result."""

from collections.abc import Iterator
from functools import partial

from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.policy import Policy
from vdrfreeze.formats.verdict import EncoderSample
from vdrfreeze.verifier.policy.gate import Rule
from vdrfreeze.verify_options import SampleSize, sample_size


def sample_rules(policy: Policy, sample: EncoderSample | None) -> Iterator[Rule]:
    """Yield those that the policy has. `sample` is None unless the depth `encoder` passed."""
    if policy.sample:
        yield f"sample = {policy.sample}", partial(_too_small, sample, policy.sample)
    if (limit := policy.max_inflation) is not None:
        yield f"max_inflation = {limit}", partial(_too_uncertain, sample, limit)
    if policy.exact_vectors:
        yield "exact_vectors", partial(_inexact, sample)


def _too_small(sample: EncoderSample | None, required: SampleSize) -> Iterator[str]:
    size = _passed(sample).size
    if sample_size(size) < sample_size(required):
        yield f"the sample had only {size} queries of each task"


def _too_uncertain(sample: EncoderSample | None, limit: float) -> Iterator[str]:
    for task in _passed(sample).tasks:
        if task.max_inflation > limit:
            yield f"{task}: nDCG@10 could be inflated by {task.max_inflation:.4f}; sample more"


def _inexact(sample: EncoderSample | None) -> Iterator[str]:
    if differing := _passed(sample).encoded - _passed(sample).exact:
        yield f"{differing:,} of the sampled pages and queries are not equal to the bit"


def _passed(sample: EncoderSample | None) -> EncoderSample:
    if sample is None:
        raise Unavailable("the depth encoder did not pass")
    return sample
