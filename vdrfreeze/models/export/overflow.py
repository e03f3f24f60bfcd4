"""Checks that a model's numbers fit float16, by watching it run in float32.

Running the float16 graph would not show this, since onnxruntime computes it in float32 on a CPU.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from vdrfreeze.formats.manifest import Check

LARGEST = torch.finfo(torch.float16).max
ALLOWED = LARGEST / 2  # which leaves room for pages that go higher than ours do

Peaks = dict[str, float]  # the largest magnitude seen in each module, by the module's name


@contextmanager
def watching(model: Any, peaks: Peaks) -> Iterator[None]:
    """Record in `peaks` each module's weights and outputs, and each linear layer's inputs."""

    def record(name: str, module: Any, inputs: Any, outputs: Any) -> None:
        seen = [*module.parameters(recurse=False)] if name not in peaks else []
        seen += outputs if isinstance(outputs, tuple) else [outputs]
        if isinstance(module, torch.nn.Linear):
            seen += inputs
        floats = [x for x in seen if torch.is_tensor(x) and x.is_floating_point() and x.numel()]
        peaks[name] = max([peaks.get(name, 0.0), *(float(x.abs().max()) for x in floats)])

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if not name.endswith("lm_head"):  # which ColPali runs, and the graph leaves out
                hooks.enter_context(module.register_forward_hook(partial(record, name)))
        yield


def check(peaks: Peaks) -> Check:
    """Return a Check that no recorded number came near float16's largest."""
    problems = [
        f"{name} reaches {peak:,.0f}, and float16 ends at {LARGEST:,.0f}"
        for name, peak in peaks.items()
        if peak > ALLOWED
    ]
    detail = f"the largest number on the test inputs is {max(peaks.values()):,.0f}"
    return Check.of("float16 range", problems, f"{detail}, and {ALLOWED:,.0f} is allowed")
