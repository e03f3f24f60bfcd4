"""An interrupted `rerun` or `verify` goes on from its own work, and from no one else's."""

import gc
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from support import builders
from support.command import ask, run
from vdrfreeze.models.encoding import EncodePages


class Interrupted(BaseException):
    """Stands for Ctrl-C, which would end the tests too."""


@pytest.fixture
def encoded(monkeypatch):
    """Counts the pages that are encoded. The run that reaches `stop_at` is interrupted."""

    def counted(self, *arguments, honest=EncodePages.run):
        for output in honest(self, *arguments):
            if seen["pages"] == seen.get("stop_at"):
                del seen["stop_at"]
                raise Interrupted
            seen["pages"] += 1
            yield output

    seen = {"pages": 0}
    monkeypatch.setattr(EncodePages, "run", counted)
    return seen


@pytest.mark.parametrize("command", [["rerun"], ["verify", "--depth=encoder", "--sample=all"]])
def test_it_resumes_but_never_from_a_store_that_was_handed_over(encoder, encoded, command):
    def pages_encoded(**stop):
        encoded.update(pages=0, **stop)
        with suppress(Interrupted):
            run(*command, made)
        gc.collect()  # as the end of the process would
        return encoded["pages"]

    made = ask("eval", builders.documents(), "--encoder", encoder)["path"]
    assert pages_encoded(stop_at=3) == 3
    assert pages_encoded() == 2
    assert pages_encoded() == 5  # finished work is not kept
    assert list(Path("home/store/tmp").iterdir()) == []

    pages_encoded(stop_at=3)
    shutil.rmtree("home-state")  # another user, with the same VDRFREEZE_HOME
    assert pages_encoded() == 5
