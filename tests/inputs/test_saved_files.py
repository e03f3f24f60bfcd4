"""Tables and runs give the same result however they were saved, or a message that says why not."""

import datetime
import gzip
import io
import json
from pathlib import Path

import openpyxl
import pytest
from odf import opendocument, table
from odf.text import P

from support import builders, results, toy
from support.command import ask, run
from vdrfreeze import limits
from vdrfreeze.benchmarks.tables import reader, text_file

BENCHMARK = {
    "corpus.jsonl": '{"_id": "d1"}\n{"_id": "d2"}\n{"_id": "d3"}\n',
    "queries.csv": "query-id,query\nq1,pump\n",
    "qrels.txt": "q1 0 d2 1\n",
}
RUN = "q1 Q0 d1 1 3 t\nq1 Q0 d2 2 2 t\n"


HEADER = ["id", "query", "document", "pages"]
ROWS = [HEADER, ["007", "red barn", "a.pdf", 1.0], [8, "café", "a.pdf", "2-3"]]
JUDGED = {"007": ["a.pdf#page=1"], "8": ["a.pdf#page=2", "a.pdf#page=3"]}
save = builders.write


def xlsx(rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(file := io.BytesIO())
    return file.getvalue()


def ods(rows):
    book = opendocument.OpenDocumentSpreadsheet()
    book.spreadsheet.addElement(sheet := table.Table(name="Questions"))
    for row in rows:
        sheet.addElement(line := table.TableRow())
        for value in row:
            if isinstance(value, str):
                cell = table.TableCell(valuetype="string")
            else:
                cell = table.TableCell(valuetype="float", value=value, formula=f"of:={value}*1")
            cell.addElement(P(text=str(value)))
            line.addElement(cell)
    book.write(file := io.BytesIO())
    return file.getvalue()


def other_sheet(title, rows, state="visible"):
    def add(sheet):
        other = sheet.parent.create_sheet(title, 0)
        other.sheet_state = state
        for row in rows:
            other.append(row)

    return add


def questions(name, content, **others):
    return save("bench", {"a.pdf": toy.pdf(1, 2, 3), name: content, **others})


def judged(bench, *run_lines):
    """Return each query's relevant pages, and the findings other than those about the run."""
    save(".", {"run": "".join(f"{line} 1 1 t\n" for line in run_lines)})
    result = ask("score", bench, "--run", "run")
    pages = {j["query"]: [p for p, _ in j["grades"]] for j in results.lines(result, "judgments")}
    return pages, set(results.findings(result["tasks"][0])) - {"unranked-queries"}


def texts(bench):
    run("sample", bench, "--out", "sampled")
    with Path("sampled/samples.jsonl").open(encoding="utf-8") as lines:
        return sorted(json.loads(line)["query"] for line in lines)


def mrr(result):
    return result["tasks"][0]["results"][0]["metrics"]["mrr@10"]


def test_gzipped_tables_and_runs_are_read(tmp_path):
    packed = {f"{name}.gz": gzip.compress(text.encode()) for name, text in BENCHMARK.items()}
    save(tmp_path, {"run.trec.gz": gzip.compress(RUN.encode())})
    assert mrr(ask("score", save(tmp_path / "b", packed), "--run", tmp_path / "run.trec.gz")) == 0.5


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(RUN.encode())[:-9], "incomplete gzip"),
        (gzip.compress(RUN.encode() * 100), "unpacks to more than 1,000 bytes"),
    ],
    ids=["cut short", "too large"],
)
def test_a_gzip_file_that_cannot_be_unpacked_is_refused(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(limits, "TABLE_BYTES", 1000)
    save(tmp_path, {"run.gz": content})
    refusal = ask("score", save(tmp_path / "b", BENCHMARK), "--run", tmp_path / "run.gz", code=2)
    assert cause in refusal["error"]["problem"]


def hide_row(sheet):
    sheet.row_dimensions[3].hidden = True


WORKBOOKS = {
    "xlsx": (xlsx(ROWS), set()),
    "ods with formulas": (ods(ROWS), set()),
    "title": (xlsx([["Our questions"], [], *ROWS]), {"not-table-rows"}),
    "notes first": (xlsx(ROWS, other_sheet("Notes", [["Ask Ann"]])), {"unused-sheets"}),
    "hidden draft": (xlsx(ROWS, other_sheet("Old", ROWS[:2], "hidden")), {"unused-sheets"}),
    "hidden row": (xlsx(ROWS, hide_row), {"hidden-rows"}),
    "merged document": (xlsx(ROWS, lambda sheet: sheet.merge_cells("C2:C3")), set()),
    "error": (xlsx([*ROWS, [9, "#REF!", "a.pdf", 1]]), {"error-cells", "empty-rows"}),
}


@pytest.mark.parametrize("form", WORKBOOKS)
def test_a_workbook_gives_the_judgments_that_it_shows(form):
    content, findings = WORKBOOKS[form]
    bench = questions(f"questions.{'ods' if 'ods' in form else 'xlsx'}", content)
    assert judged(bench, "8 Q0 a.pdf#page=1") == (JUDGED, findings)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (xlsx([HEADER, [1, "q", "a.pdf", datetime.date(2026, 2, 3)]]), "line 2: cannot tell which"),
        (xlsx([HEADER, ["=ROW()", "q", "a.pdf", 1]]), "cell A2: a formula was saved without"),
        (xlsx(ROWS, other_sheet("More", ROWS)), "any of several sheets"),
        (xlsx(ROWS, lambda sheet: sheet.cell(1_000_000, 16_000, "x")), "spans more than"),
        (xlsx(ROWS)[:900], "is damaged"),
        (xlsx([]), "is empty"),
    ],
    ids=["date", "formula", "two tables", "stray cell", "cut short", "empty"],
)
def test_a_workbook_that_could_be_misread_is_refused(content, cause):
    bench = questions("questions.xlsx", content, **{"prices.csv": "sku,eur\n1,2\n"})
    problem = ask("inspect", bench, code=2)["error"]["problem"]
    assert "questions.xlsx" in problem
    assert cause in problem


def test_a_csv_export_wins_over_the_workbook_beside_it():
    bench = questions("questions.xlsx", xlsx(ROWS))
    save(bench, {"questions.csv": "query,document,pages\nq,a.pdf,2\n"})
    assert judged(bench, "0 Q0 a.pdf#page=1")[0] == {"0": ["a.pdf#page=2"]}


QRELS = {
    "iteration": "q1 1 d2 1\nq1 0.5 d1 0\n",
    "comment": "# by hand in 2026\nq1 0 d2 1\n#q1 0 d1 1\n",
    "decimal grade": "q1 0 d2 1.000\n",
    "header": "qid iter docno rel\nq1 Q0 d2 1\n",
    "ms marco": "q1\t0\td2\t1\r\n",
    "three columns": "q1\td2\t1\nq1\tno such page\t0\n",
}


@pytest.mark.parametrize("content", QRELS.values(), ids=QRELS)
def test_qrels_are_read_as_trec_eval_reads_them(content):
    save(".", {"run": RUN})
    assert mrr(ask("score", save("b", BENCHMARK | {"qrels.txt": content}), "--run", "run")) == 0.5


@pytest.mark.parametrize("line", ["q1 0 d2 0.5", "q1 0 2", "q1 0 d2 high", "q1 0 d 2 1"])
def test_a_bad_qrel_is_named_by_its_line(line):
    bench = save("b", BENCHMARK | {"qrels.txt": f"q1 0 d1 1\n{line}\n"})
    assert "qrels.txt, line 2" in ask("inspect", bench, code=2)["error"]["problem"]


def test_ms_marco_files_need_no_header():
    files = {
        "collection.tsv": '0\t"Pumps" move water\n1\t"Valves\n2\tBelts"\n',
        "queries.dev.small.tsv": "17\twhat is a pump\n18\twhat is a valve\n",
        "qrels.dev.small.tsv": "17\t0\t0\t1\n18\t0\t1\t1\n",
    }
    assert judged(save("b", files), "17 Q0 2") == ({"17": ["0"], "18": ["1"]}, set())


def test_a_query_is_read_exactly_as_it_was_written():
    rows = '"what is ""x"" , really",a.pdf,1\r\n  indented, a.pdf ,="2"\r\n"a\r\nb",a.pdf,3\r\n'
    bench = questions("questions.csv", "query,document,pages\r\n" + rows)
    assert texts(bench) == ["  indented", "a\r\nb", 'what is "x" , really']


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("word", ["\u2122", "É ÄÖÜ", "¿Qué? ±5°C m²", "é charset=cp1252"])
def test_short_files_are_decoded_rightly(tmp_path, encoding, word):
    content = f"query,document,pages\n{word},a.pdf,1\n"
    save(tmp_path, {"q.csv": content.encode(encoding)})
    text = text_file.read(tmp_path / "q.csv", "q.csv")
    assert (text.content, text.guessed) == (content, encoding == "cp1252")


@pytest.mark.parametrize(
    ("encoding", "query"), [("gb18030", "水泵的保修期"), ("cp1251", "Где отчёт")]
)
def test_the_encoding_setting_reads_other_scripts(encoding, query):
    settings = {"benchmark.toml": f'[b]\nlayout = "documents"\nencoding = "{encoding}"\n'}
    content = f"query,document,pages\n{query},a.pdf,1\n".encode(encoding)
    assert texts(questions("questions.csv", content, **settings)) == [query]


def test_a_row_s_own_id_wins_over_a_nested_one():
    question = '{"id": "q1", "question": "colour", "answer": "red"}'
    answer = '{"question_id": "q1", "response": "red", "meta": {"id": "call-1", "answer": "blue"}}'
    save(".", {"questions.jsonl": question, "a.jsonl": answer})
    result = ask("score", "questions.jsonl", "--answers", "a.jsonl")
    assert results.metrics(result)["exact_match"] == 1


def test_corrections_may_be_a_workbook_whose_other_sheets_are_named():
    rows = [["query-id", "corpus-id", "score"], ["q1", "d1", 1.0]]
    save(".", {"run": RUN, "fixes.xlsx": xlsx(rows, other_sheet("Notes", [["Ask Ann"]]))})
    result = ask("score", save("b", BENCHMARK), "--run", "run", "--corrections", "fixes.xlsx")
    assert results.metrics(result, task=1)["mrr@10"] == 1
    assert results.findings(result["tasks"][1]) == {"corrected-judgments": 1, "unused-sheets": 1}


@pytest.mark.slow
def test_a_padded_query_is_encoded_again_as_the_first_release_trimmed_it(encoder, key, monkeypatch):
    bench = questions("questions.csv", "query,document,pages\nred barn ,a.pdf,1\n")
    with monkeypatch.context() as first_release:
        first_release.setattr(reader, "VERBATIM", ())
        ask("eval", bench, "--encoder", encoder, "--index=full", "--key", key, "--out", "result")
    run("verify", "result", "--key", "key.pub", "--depth", "encoder", code=1)
    forger = results.Forger("result", key)
    del forger.claims["run"]["versions"]["readers"]
    forger.sign()
    run("verify", "result", "--key", "key.pub", "--depth", "encoder")


def test_a_bad_first_qrel_is_not_taken_for_a_header():
    bench = save("b", BENCHMARK | {"qrels.txt": "q1 0 d1\nq1 0 d2 1\n"})
    assert "qrels.txt, line 1" in ask("inspect", bench, code=2)["error"]["problem"]


def test_utf_8_wins_over_the_encoding_setting_with_a_finding():
    settings = {"benchmark.toml": '[b]\nlayout = "documents"\nencoding = "gb18030"\n'}
    bench = questions("questions.csv", "query,document,pages\n水泵,a.pdf,1\n", **settings)
    assert texts(bench) == ["水泵"]
    assert results.findings(ask("inspect", bench)["tasks"][0]) == {"encoding-not-used": 1}


def ods(*rows):
    names = ("office", "table", "text", "manifest")
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in names)
    table = f'<table:table table:name="S">{"".join(rows)}</table:table>'
    body = f"<office:body><office:spreadsheet>{table}</office:spreadsheet></office:body>"
    return builders.zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": f"<manifest:manifest {spaces}/>",
            "content.xml": f"<office:document-content {spaces}>{body}</office:document-content>",
        }
    )


def ods_row(*texts, skip=0, repeats=1):
    empty = f'<table:table-cell table:number-columns-repeated="{skip}"/>' if skip else ""
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    cells = empty + "".join(map(cell.format, texts))
    return f'<table:table-row table:number-rows-repeated="{repeats}">{cells}</table:table-row>'


@pytest.mark.parametrize(
    ("rest", "code"),
    [
        ([ods_row(skip=1024, repeats=1_048_000)], 0),  # as LibreOffice ends a formatted sheet
        ([ods_row(skip=1, repeats=21_000), ods_row("a stray note", skip=1000)], 2),
        ([ods_row("a note", skip=1000, repeats=21_000)], 2),
    ],
)
def test_an_ods_is_refused_by_the_span_of_its_filled_cells(rest, code):
    rows = ods_row("query", "document", "pages"), ods_row("pump", "a.pdf", "1"), *rest
    files = {"a.pdf": builders.text_pdf("pump"), "questions.ods": ods(*rows)}
    refused = run("fetch", builders.write("bench", files), code=code).err
    assert ("spans more than 20,000,000 cells" in refused) == bool(code)
