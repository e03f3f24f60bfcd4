"""Questions and qrels as people really save them: the clean file's result, or a clear refusal."""

import json
import unicodedata

import pymupdf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import builders, results, toy
from support.command import ask, run, run_apart

CLEAN = "query,document,pages\nred barn,Été.pdf,1\ncafé hours,Été.pdf,2-3\n"
RECORDS = [
    {"query": "red barn", "document": "Été.pdf", "pages": [1]},
    {"query": "café hours", "document": "Été.pdf", "pages": [2, 3]},
]
QUESTIONS = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";").replace("2-3", '"2;3"'),
    "title and blank rows": "Our questions, 2026,\n,,\n" + CLEAN.replace("\n", "\n\n") + ",,\n",
    "synonyms": CLEAN.replace("query,document,pages", "Question, File Name ,PAGE NO."),
    "python list": CLEAN.replace("2-3", '"[2, 3]"'),
    "words": CLEAN.replace("2-3", "pp. 2 and 3").replace(",1", ",1.0"),
    "en dash": CLEAN.replace("2-3", "2 \u2013 3"),
    "upper case": CLEAN.replace("Été.pdf", "ÉTÉ.PDF"),
    "decomposed": CLEAN.replace("Été", unicodedata.normalize("NFD", "Été")),
    "windows path": CLEAN.replace("Été", "C:\\work\\documents\\Été"),
    "no ending": CLEAN.replace(".pdf", ""),
    "data frame index": ",query,document,pages\n0,red barn,Été.pdf,1\n1,café hours,Été.pdf,2-3",
}
QRELS = {
    "qrels.tsv": "query-id\tcorpus-id\tscore\n1\t007\t2\n1\t8\t1\n",
    "qrels.txt": "1 0 007 2\r\n1 0 8 1\r\n",
    "qrels.csv": "\ufeffJudgments\nQID;Doc ID;Relevance\n1.0;7;2,0\n\n1;8;1\n",
    "qrels.trec": "qid,docno,rel\n1,007,2.00E+00\n1,8,1.00E+00",
    "qrels.json": '{"1": {"007": 2, "8": 1}}',
    "qrels/test.tsv": "query_id\tcorpus_id\tscore\n1\t007\t2\n1\t8\t1\n".encode("utf-16"),
}


def evaluated(encoder, name, content, folder="bench"):
    bench = builders.write(folder, {"documents/Été.pdf": toy.pdf(1, 2, 3), name: content})
    return ask("eval", bench, "--encoder", encoder, "--index", "full")["tasks"][0]["results"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(("questions.csv", content) for content in QUESTIONS.values()),
        ("Questions.JSON", json.dumps(RECORDS)),
        ("questions.jsonl", "\n".join(map(json.dumps, RECORDS))),
    ],
    ids=[*QUESTIONS, "json", "jsonl"],
)
def test_questions_saved_another_way_give_the_same_result(encoder, name, content):
    assert evaluated(encoder, name, content) == evaluated(encoder, "questions.csv", CLEAN, "clean")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("2-3", "02-Mar"), "line 3: cannot tell which pages '02-Mar' means"),
        (CLEAN.replace("2-3", "2.3"), "line 3: cannot tell which pages"),
        (CLEAN.replace("2-3", "2,3"), "line 3: the row has more cells"),
        (CLEAN.replace("2-3", "__import__('os')"), "cannot tell which pages"),
        (CLEAN.replace("red", '"red'), "a quote is not closed"),
        (CLEAN.replace("document", "where"), "no column for: document"),
        (b"PK\x03\x04...", "workbook"),
        ("id,query,document,pages\n1,a,Été.pdf,1\n1,b,Été.pdf,2", "belongs to another question"),
        ("query,document,pages\n", "no query with a judged page"),
        ("", "is empty"),
    ],
)
def test_an_ambiguous_file_is_refused_by_name(content, cause):
    bench = builders.write("bench", {"Été.pdf": toy.pdf(1, 2, 3), "questions.csv": content})
    error = run("inspect", bench, code=2).err
    assert "questions.csv" in error
    assert cause in error


@pytest.mark.parametrize(("name", "content"), QRELS.items(), ids=QRELS)
def test_qrels_saved_another_way_give_the_same_judgments(encoder, name, content):
    files = {
        "corpus.csv": "id,image\n007,x.png\n8,y.png",
        "queries.jsonl": '{"_id": 1, "text": "q"}',
    }
    images = {"images/x.png": toy.png(1), "images/y.png": toy.png(2)}
    result = ask(
        "eval", builders.write("b", files | images | {name: content}), "--encoder", encoder
    )
    assert results.lines(result, "judgments")[0]["grades"] == [["007", 2], ["8", 1]]


def test_evidence_pages_count_from_1_by_position_and_never_wrap_around(encoder):
    with pymupdf.open(stream=toy.pdf(1, 2)) as document:
        document.set_page_labels([{"startpage": 0, "style": "D", "firstpagenum": 2}])
        pdf = document.tobytes()
    rows = "".join(f"q,a.pdf,{pages}\n" for pages in ("[0]", "[2]", "[3]", "[]", "-1"))
    bench = builders.write(
        "bench", {"a.pdf": pdf, "questions.csv": f"query,document,pages\n{rows}"}
    )
    result = ask("eval", bench, "--encoder", encoder)
    (judgment,) = results.lines(result, "judgments")
    assert (judgment["query"], judgment["grades"]) == ("1", [["a.pdf#page=2", 1]])
    assert results.findings(result["tasks"][0]) == {"bad-evidence-pages": 3, "no-evidence": 4}


def test_file_names_are_read_alike_in_an_ascii_locale(monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    bench = builders.write("bench", {"Été.pdf": toy.pdf(1, 2, 3), "questions.csv": CLEAN})
    assert results.counts(run_apart("inspect", bench, "--json").json["tasks"][0]) == (2, 3, 3)


def test_qrels_without_grades_are_a_finding():
    builders.with_vectors({"a": [(1,)]}, {"q": [(1,)]}, {})
    bench = builders.write("bench", {"qrels.tsv": "query-id\tcorpus-id\tweight\nq\ta\t2"})
    assert results.findings(ask("inspect", bench)["tasks"][0]) == {
        "no-grades": 1,
        "unused-columns": 1,
    }


def test_a_name_that_could_mean_two_files_is_refused():
    files = {f"{year}/a.pdf": toy.pdf(year) for year in (2023, 2024)}
    bench = builders.write("bench", files | {"questions.csv": "query,document,pages\nq,a.pdf,1"})
    assert "could mean any of several" in run("inspect", bench, code=2).err


@given(st.sampled_from(["questions.csv", "questions.json"]), st.data())
def test_a_damaged_table_never_gives_a_traceback(name, data):
    clean = (CLEAN if name.endswith("csv") else json.dumps(RECORDS)).encode()
    start = data.draw(st.integers(0, len(clean)))
    junk = data.draw(st.binary(max_size=4) | st.text('",;[]{}\n\0-9', max_size=4).map(str.encode))
    content = clean[:start] + junk + clean[start + data.draw(st.integers(0, 9)) :]
    bench = builders.write(name.replace(".", "-"), {"Été.pdf": toy.pdf(1, 2, 3), name: content})
    assert run("inspect", bench, code=None).code in (0, 2)
