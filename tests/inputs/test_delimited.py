"""CSV cells are read unchanged, however long, and the csv module's limit is left as it was."""

import csv
import io
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vdrfreeze.benchmarks.tables import delimited
from vdrfreeze.errors import BadInput

HOST_LIMIT = 1000


@pytest.fixture
def host_limit():
    previous = csv.field_size_limit(HOST_LIMIT)
    yield
    csv.field_size_limit(previous)


def parse(text):
    header = delimited.find_header(text, "corpus.csv", lambda row: row.count("id"))
    return [(row.line, row.cells) for row in delimited.parse(text, "corpus.csv", header).rows]


def test_importing_the_reader_leaves_the_limit_alone():
    program = (
        f"import csv; csv.field_size_limit({HOST_LIMIT}); "
        "import vdrfreeze.benchmarks.tables.delimited; print(csv.field_size_limit())"
    )
    assert int(subprocess.check_output([sys.executable, "-c", program])) == HOST_LIMIT


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_a_long_cell_is_read_and_the_limit_is_restored(host_limit, delimiter):
    cell = "x" * 200_000  # more than the csv module's default too
    assert parse(f"id{delimiter}text\n1{delimiter}{cell}\n") == [(2, ["1", cell])]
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
    assert parse('id\ttext\n1\tplain\n2\t"open\n') == [
        (2, ["1", "plain"]),
        (3, ["2", '"open']),
    ]


@given(
    st.lists(st.lists(st.text('a", ;\t=\r\n\u200b0', max_size=8), min_size=2, max_size=2)),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_the_csv_module_writes_is_read_back_unchanged(cells, delimiter, quoting):
    rows = [[str(number), *row] for number, row in enumerate(cells)]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([["id", "a", "b"], *rows])
    assert [row for _, row in parse(text.getvalue())] == rows


def test_spaces_outside_quotes_are_not_part_of_a_cell():
    assert parse('id,text\n1, "a "" , b" \n') == [(2, ["1", 'a " , b'])]
