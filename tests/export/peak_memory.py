"""Measures what a Qwen's vision graph takes for one page, beyond its weights. Only Linux tells."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from vdrfreeze.workspace.runtime.graph import CPU, Graph


def measure(path, tokens):
    """Return the peak in bytes, from a new process, for a page of 4 by 3 with so many tokens."""
    return int(subprocess.check_output([sys.executable, __file__, path, str(tokens)]))


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _run_one_page(path, tokens):
    graph = Graph(path, CPU)
    side = round((tokens / 12) ** 0.5) * 2  # a token is 2 by 2 patches
    cells = np.indices((4 * side, 3 * side)).reshape(2, -1).T
    pixels = np.ones((len(cells), graph.session.get_inputs()[0].shape[1]), np.float32)
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    before = _status("VmRSS")
    assert len(graph.run({"pixel_values": pixels, "patch_cells": cells})) == tokens
    return _status("VmHWM") - before


if __name__ == "__main__":
    print(_run_one_page(Path(sys.argv[1]), int(sys.argv[2])))
