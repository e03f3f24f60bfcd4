"""Results of the first release, whose readers were corrected since, and those who pose as it."""

import io
from unittest import mock

import pytest
from PIL import Image

from support import builders
from support.command import ask
from support.results import Forger
from vdrfreeze.benchmarks.layouts import question_table
from vdrfreeze.pages import images
from vdrfreeze.reproduce import earlier_readers

REPEATED = builders.QUESTIONS + "red barn,b.pdf,1\n"


@pytest.fixture
def evaluate(encoder, key):
    def signed(files):
        options = ["--encoder", encoder, "--index=full", "--key", key, "--out", "result"]
        ask("eval", builders.write("bench", files), *options)
        return Forger("result", key)

    return signed


def as_first_release(forger):
    del forger.claims["run"]["versions"]["readers"]
    forger.sign()


def verify(code, *options):
    command = ["verify", "result", "--key", "key.pub", "--depth", "inputs", *options]
    (verdict,) = ask(*command, code=code)["results"]
    return verdict, " ".join(verdict["levels"][2]["problems"])


def drop_last_query(forger):
    forger.rewrite("judgments", list.pop)
    forger.rewrite("rankings", list.pop)
    forger.mend_metrics()


def test_a_finding_that_the_first_readers_had_cannot_be_dropped(evaluate):
    forger = evaluate(builders.document_files(REPEATED))
    forger.claims["tasks"][0]["findings"] = []
    as_first_release(forger)
    assert "repeated-queries is signed with 0" in verify(1)[1]


def test_a_later_kind_of_finding_is_shown_if_a_first_result_lacks_it(evaluate):
    forger = evaluate(builders.document_files(REPEATED))
    forger.claims["tasks"][0]["findings"] = []
    forger.sign()
    with mock.patch.object(earlier_readers, "FIRST_KINDS", set()):
        verify(1)
        as_first_release(forger)
        (warning,) = verify(0)[0]["warnings"]
    assert "lacks a finding" in warning
    assert "query 3 repeats 0" in warning


def test_posing_as_the_first_release_does_not_excuse_a_dropped_query(evaluate):
    forger = evaluate(builders.document_files())
    drop_last_query(forger)
    as_first_release(forger)
    assert "query 2 was left out" in verify(1)[1]


def test_a_difference_that_a_correction_may_explain_is_not_checked_and_never_passes(evaluate):
    forger = evaluate(builders.document_files(builders.QUESTIONS + '"a ""b"" , c",b.pdf,1\n'))
    drop_last_query(forger)
    forger.sign()
    verify(1)
    as_first_release(forger)
    verdict, problems = verify(3)
    assert not verdict["ok"]
    assert "the reader was corrected" in problems
    assert "query 3 was left out" in problems


def test_an_ignored_grade_column_is_put_down_to_the_reader(evaluate):
    table = "id,query,document,page,relevance\nq,pump,a.pdf,1,0\nq,pump,a.pdf,2,2\n"
    with mock.patch.object(question_table, "GRADE", ()):
        forger = evaluate(builders.document_files(table))
    forger.claims["tasks"][0]["findings"] = []
    as_first_release(forger)
    assert "it now obeys the questions' column of grades" in verify(3)[1]


def test_a_squashed_fax_is_put_down_to_the_reader_and_other_pixels_are_not(evaluate):
    Image.new("1", (20, 10), 1).save(fax := io.BytesIO(), "TIFF", dpi=(204, 98))
    with mock.patch.object(images, "MAX_STRETCH", 1):
        forger = evaluate(builders.document_files() | {"f.tif": fax.getvalue()})
    as_first_release(forger)
    assert "it now keeps the proportions" in verify(3)[1]
    forger.rewrite("pool", lambda pages: pages[0].update(pixels="0" * 64))
    forger.sign()
    assert "a.pdf#page=1 has other pixels" in verify(1)[1]


def test_the_auditors_copy_shows_a_file_that_the_result_does_not_name(evaluate):
    forger = evaluate(builders.document_files() | {"deck.pptx": "x"})
    assert verify(0, "--from", "bench")[0]["warnings"] == []
    forger.claims["tasks"][0]["findings"] = []
    forger.sign()
    (warning,) = verify(0, "--from", "bench")[0]["warnings"]
    assert "deck.pptx" in warning
