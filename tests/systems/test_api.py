"""The public Python API, with a caller's own encoder."""

from pathlib import Path

import numpy as np
import pytest

import vdrfreeze
from support import builders, results
from support.command import ask, run
from support.toy import Mine


def encoded(model):
    computed = vdrfreeze.evaluate(builders.documents(), model)["run"]["computed"]
    return computed["encoding_pages"], computed["encoding_queries"]


def test_an_object_gets_a_signed_result_that_is_marked_external(encoder):
    result = vdrfreeze.evaluate(builders.documents(), encoder=Mine(), indexes="full", out="mine")
    assert (result["encoder"]["kind"], result["encoder"]["name"]) == ("external", "Mine")
    assert results.metrics(result) == results.metrics(ask("eval", "bench", "--encoder", encoder))
    assert vdrfreeze.verify("mine")["result_id"] == result["result_id"]
    run("verify", "mine")


def test_a_package_gives_what_the_command_line_gives(encoder):
    ours = vdrfreeze.evaluate(builders.documents(), encoder, progress=False)
    assert ours | {"run": None} == ask("eval", "bench", "--encoder", encoder) | {"run": None}


def test_work_resumes_and_a_changed_model_never_meets_old_vectors():
    with pytest.raises(KeyboardInterrupt):
        encoded(Mine(lasts=5 + 2))  # the probes, and one batch
    assert encoded(Mine(prefix="Q: ")) == (3, 3)
    assert encoded(Mine()) == (0, 0)
    assert encoded(Mine(shade=0.01)) == (5, 0)


def test_positions_and_padding():
    class Placed(Mine):
        def encode_pages(self, images):
            places = [None, [0, 0], [1, 1], None]
            tokens = [[v, v[::-1], -v, 0 * v] for v in super().encode_pages(images)]
            return [{"vectors": rows, "positions": places} for rows in tokens]

    scores = vdrfreeze.evaluate(builders.documents(), Placed())["tasks"][0]["results"]
    assert [score["vectors"] for score in scores] == [15, 10]


def test_a_broken_object_is_refused():
    class Blind(Mine):
        def encode_pages(self, images):
            return np.ones((len(images), 12))

    with pytest.raises(vdrfreeze.CheckFailed, match="pixels may be ignored"):
        encoded(Blind())
    with pytest.raises(vdrfreeze.BadInput, match="no method encode_pages"):
        encoded(object())


def test_verify_raises_unless_everything_passed(key):
    path = vdrfreeze.evaluate(builders.documents(), Mine())["path"]
    with pytest.raises(vdrfreeze.CheckFailed, match="no trusted key"):
        vdrfreeze.verify(path, keys=Path(f"{key}.pub"))
    with pytest.raises(vdrfreeze.Unavailable):
        vdrfreeze.verify("nowhere")
