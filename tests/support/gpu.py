"""Marks for the tests that need a GPU, or need there to be none."""

import pytest

from vdrfreeze.workspace.runtime import devices

HAS_GPU = devices.driver() is not None
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="this machine has no NVIDIA GPU")
needs_no_gpu = pytest.mark.skipif(HAS_GPU, reason="this machine has an NVIDIA GPU")
