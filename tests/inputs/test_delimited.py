"""Long CSV cells are read, and the csv module's process-wide limit is left as it was."""

import csv
import subprocess
import sys

import pytest

from vdrfreeze.errors import BadInput
from vdrfreeze.tables import delimited

HOST_LIMIT = 1000


@pytest.fixture
def host_limit():
    previous = csv.field_size_limit(HOST_LIMIT)
    yield
    csv.field_size_limit(previous)


def parse(text):
    return delimited.parse(text, "corpus.csv", lambda row: row.count("id"))


def test_importing_the_reader_leaves_the_limit_alone():
    program = (
        f"import csv; csv.field_size_limit({HOST_LIMIT}); "
        "import vdrfreeze.tables.delimited; print(csv.field_size_limit())"
    )
    assert int(subprocess.check_output([sys.executable, "-c", program])) == HOST_LIMIT


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_a_long_cell_is_read_and_the_limit_is_restored(host_limit, delimiter):
    cell = "x" * 200_000  # more than the csv module's default too
    assert parse(f"id{delimiter}text\n1{delimiter}{cell}\n").rows == [(2, ["1", cell])]
    assert csv.field_size_limit() == HOST_LIMIT


def test_the_limit_is_restored_when_a_file_is_refused(host_limit):
    with pytest.raises(BadInput, match="a quote is not closed"):
        parse('id,text\n1,"open\n')
    assert csv.field_size_limit() == HOST_LIMIT


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_a_cell_over_our_limit_is_refused_as_too_long(delimiter):
    cell = "x" * (delimited.MAX_CELL_CHARACTERS + 1)
    with pytest.raises(BadInput, match=r"corpus.csv, after line 2: a cell has more than 16,777"):
        parse(f"id{delimiter}text\n1{delimiter}short\n2{delimiter}{cell}\n")


def test_a_stray_quote_in_a_tsv_is_text():
    assert parse('id\ttext\n1\tplain\n2\t"open\n').rows == [
        (2, ["1", "plain"]),
        (3, ["2", '"open']),
    ]
