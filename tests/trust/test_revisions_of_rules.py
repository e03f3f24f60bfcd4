"""A result verifies by the revision of the rules that made it, and posing as one gains nothing."""

import io
from contextlib import contextmanager
from functools import partial
from unittest import mock

import pytest
from PIL import Image

from support import builders
from support.command import ask, run
from support.gates import gate
from support.results import Forger
from vdrfreeze.benchmarks import layouts
from vdrfreeze.formats import revisions

REPEATED = builders.QUESTIONS + "red barn,b.pdf,1\n"
RULES = 'allow_unpinned = true\ndepth = "inputs"'


def image(kind, mode="1", size=(20, 10), **saving):
    Image.new(mode, size, 1).save(file := io.BytesIO(), kind, **saving)
    return file.getvalue()


def tiff_with_thumbnail():
    thumbnail = Image.new("L", (4, 2))
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    return image("TIFF", "L", save_all=True, append_images=[thumbnail])


CONCERNED = {
    "grade-column": {
        "questions.csv": "id,query,document,page,relevance\nq,a,a.pdf,1,0\nq,a,a.pdf,2,2"
    },
    "single-image-page": {
        "questions.csv": builders.QUESTIONS + "x,i.png,7\n",
        "i.png": image("PNG"),
    },
    "tiff-thumbnails": {"t.tif": tiff_with_thumbnail()},
    "stretched": {"fax.tif": image("TIFF", dpi=(204, 98))},
    "scaled-key": {"deep.png": image("PNG", "I;16", transparency=1)},
}


@contextmanager
def first_revision():
    with mock.patch.object(layouts, "read", partial(layouts.read, revision=1)):
        yield


@pytest.fixture
def evaluate(encoder, key):
    def signed(files):
        bench = builders.write("bench", builders.document_files() | files)
        ask("eval", bench, "--encoder", encoder, "--index=full", "--key", key, "--out", "result")
        return Forger("result", key)

    return signed


def as_first_release(forger):
    del forger.claims["run"]["versions"][revisions.KEY]
    forger.sign()


def verify(code, *options, depth="inputs"):
    command = ["verify", "result", "--key", "key.pub", "--depth", depth, *options]
    (verdict,) = ask(*command, code=code)["results"]
    return verdict["warnings"], " ".join(verdict["levels"][2]["problems"])


@pytest.mark.parametrize("correction", CONCERNED)
def test_a_result_that_lacks_a_correction_verifies_says_so_and_meets_no_policy(
    evaluate, correction
):
    corrected = evaluate(CONCERNED[correction]).claims["result_id"]
    gate(RULES, 0)
    with first_revision():
        forger = evaluate(CONCERNED[correction])
    assert forger.claims["result_id"] != corrected
    verify(1)

    as_first_release(forger)
    words = revisions.lacked_by(1)[correction]
    assert any(words in warning for warning in verify(0, depth="encoder")[0])
    assert words in gate(RULES, 1)
    assert any(words in line for line in ask("rerun", "result", code=1)["environment"])


def test_an_earlier_result_that_no_correction_concerns_still_meets_a_policy(evaluate):
    with first_revision():
        forger = evaluate({"questions.csv": builders.QUESTIONS + '" padded ",b.pdf,1\n'})
    verify(1, depth="encoder")
    as_first_release(forger)
    assert verify(0, depth="encoder")[0] == []
    gate(RULES, 0)


def test_the_first_revision_took_only_the_first_pattern(evaluate):
    toml = '[bench]\nlayout = "documents"\nfiles.documents = ["{a,b}.pdf"%s]'
    forger = evaluate({"benchmark.toml": toml % "", "c.pdf": builders.text_pdf("c")})
    builders.write("bench", {"benchmark.toml": toml % ', "c.pdf"'})
    assert "c.pdf is left out" in verify(1, "--from=bench")[1]
    as_first_release(forger)
    assert "uses all patterns" in verify(0, "--from=bench")[0][0]


def test_only_a_later_kind_of_finding_may_be_lacking_and_it_is_shown(evaluate):
    forger = evaluate({"questions.csv": REPEATED})
    forger.claims["tasks"][0]["findings"] = []
    as_first_release(forger)
    assert "repeated-queries is signed with 0" in verify(1)[1]

    forger = evaluate({"questions.csv": "query,document,pages,notes\nbarn,a.pdf,1,x\n"})
    forger.claims["tasks"][0]["findings"] = []
    forger.sign()
    verify(1)
    as_first_release(forger)
    (warning,) = verify(0)[0]
    assert "lacks a finding" in warning and "notes" in warning


def test_posing_as_the_first_release_does_not_excuse_a_dropped_query(evaluate):
    forger = evaluate({"questions.csv": builders.QUESTIONS + '"a ""b"" , c",b.pdf,1\n'})
    forger.rewrite("judgments", list.pop)
    forger.rewrite("rankings", list.pop)
    forger.mend_metrics()
    as_first_release(forger)
    assert "query 3 was left out" in verify(1)[1]


def test_a_later_revision_asks_for_an_upgrade(evaluate):
    forger = evaluate({})
    forger.claims["run"]["versions"][revisions.KEY] = str(revisions.CURRENT + 1)
    forger.sign()
    assert "Upgrade" in run("verify", "result", "--key=key.pub", "--depth=inputs", code=2).err


def test_the_auditors_copy_shows_a_file_that_the_result_does_not_name(evaluate):
    forger = evaluate({"deck.pptx": "x"})
    assert verify(0, "--from", "bench")[0] == []
    forger.claims["tasks"][0]["findings"] = []
    forger.sign()
    (warning,) = verify(0, "--from", "bench")[0]
    assert "deck.pptx" in warning
