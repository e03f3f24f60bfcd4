"""Exported text models run without torch. The samples are tiny, with random weights."""

import shutil
from pathlib import Path

import pytest

from support import builders
from support.command import ask, run

SAMPLES = builders.ROOT / "tests/samples/2/encoders"


def statuses(folder, code=0):
    return [check["status"] for check in ask("encoder", "check", folder, code=code)["checks"]]


@pytest.mark.parametrize("family", ["colbert", "cross-encoder"])
def test_a_package_of_version_2_still_gives_its_probes(family):
    assert statuses(SAMPLES / family) == ["passed"] * 4


def test_a_cross_encoder_that_scores_otherwise_fails_its_check():
    shutil.copytree(SAMPLES / "cross-encoder", "package")
    Path("package/probes.json").write_text('{"scores": [0, 0, 0, 0]}')
    assert statuses("package", code=1) == ["passed", "passed", "passed", "failed"]


def test_a_cross_encoder_is_not_taken_as_an_encoder():
    refusal = run("eval", builders.documents(), "--encoder", SAMPLES / "cross-encoder", code=2)
    assert "scores pairs, and gives no vectors" in refusal.err
