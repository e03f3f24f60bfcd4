"""A question is judged by the file, the pages and the grades that its author meant."""

import json
from pathlib import Path

import pytest

from support import builders, results, toy
from support.command import ask, run
from support.reading import HEAD, png, read, refusal

A = {"a.pdf": toy.pdf("a1", "a2", "a3")}


def page(number, document="a.pdf"):
    return f"{document}#page={number}"


def citing(cited, *paths):
    files = {path: toy.pdf(path) for path in paths}
    return files | {"questions.csv": f"{HEAD}x,{cited},1\n"}


@pytest.mark.parametrize(
    ("cited", "paths", "meant"),
    [
        ("r.pdf", ["2024/r.pdf"], "2024/r.pdf"),
        ("/share/2023/r.pdf", ["2023/r.pdf", "2024/r.pdf", "r.pdf"], "2023/r.pdf"),
        (r"C:\Share\2023\R.PDF", ["2023/r.pdf", "2024/r.pdf"], "2023/r.pdf"),
        ("2023/r", ["x/2023/r.pdf", "x/2024/r.pdf"], "x/2023/r.pdf"),
        ("/x/r.pdf", ["documents/r.pdf"], "r.pdf"),
        ("R.pdf", ["r.pdf", "old/r.pdf"], "r.pdf"),
    ],
)
def test_a_path_resolves_by_its_ending(cited, paths, meant):
    assert read(citing(cited, *paths)).grades == {"0": {page(1, meant): 1}}


@pytest.mark.parametrize(
    "files",
    [
        citing("2023/r.pdf", "2024/r.pdf"),
        citing("2023/r", "2024/r.pdf"),
        citing("a/2024/r.pdf", "b/2024/r.pdf"),
        citing("2023/r.pdf", "r.pdf", "2023/other.pdf"),
        citing("2023/r.pdf") | {"z.zip": builders.zipped({"2024/r.pdf": toy.pdf("r")})},
    ],
)
def test_a_path_never_resolves_to_a_conflicting_folder(files):
    error = refusal(files)
    assert "(questions.csv, line 2)" in error
    assert "r.pdf is in another folder" in error


def test_two_paths_that_end_in_one_file_are_named():
    task = read(A | {"questions.csv": HEAD + "x,2023/a.pdf,1\ny,2024/a.pdf,1\n"})
    assert task.findings == {"merged-paths": ["a.pdf: in folders named 2023 and 2024"]}


@pytest.mark.parametrize("column", ["relevance", "Grade", "score"])
def test_a_grade_column_is_obeyed(column):
    table = f"id,query,document,page,{column}\nq,pump,a.pdf,1,0\nq,pump,a.pdf,2,2\n"
    task = read(A | {"questions.csv": table})
    assert (task.grades, task.findings) == ({"q": {page(1): 0, page(2): 2}}, {})
    Path("run").write_text(f"q Q0 {page(1)} 1 2 t\n")
    assert results.metrics(ask("score", "bench", "--run", "run"))["mrr@10"] == 0


def test_a_column_that_only_looks_like_grades_is_named_or_can_be_turned_off():
    task = read(A | {"questions.csv": "query,document,page,score\nx,a.pdf,1,0.93\n"})
    assert task.grades == {"0": {page(1): 1}}
    assert task.findings == {"unused-columns": ["score (questions.csv)"]}
    assert "--column grade=" in refusal({"questions.csv": "query,doc,page,grade\nx,a.pdf,1,5th\n"})
    assert read({}, "--column", "grade=").grades == {"0": {page(1): 1}}


def test_unused_columns_are_named_and_one_becomes_a_facet_on_request():
    table = "query,document,page,level,notes,\nx,a.pdf,1,easy,,?\ny,a.pdf,2,hard,,\n"
    unused = [f"{name} (questions.csv)" for name in ("level", "notes", "column 6")]
    assert read(A | {"questions.csv": table}).findings == {"unused-columns": unused}
    task = read({}, "--facet", "level", "--facet", "lvl")
    assert task.facets == {"0": {"level": ["easy"]}, "1": {"level": ["hard"]}}
    assert task.findings == {"unused-columns": unused[1:], "absent-facets": ["lvl"]}


FROM_0 = A | {"questions.csv": HEAD + "a,a.pdf,0\nb,a.pdf,1\nc,a.pdf,2\n"}


def test_pages_that_look_counted_from_0_get_a_warning_whose_advice_works():
    assert read(FROM_0).findings["looks-counted-from-0"] == ["query 0 (questions.csv, line 2)"]
    assert "first_page = 0" in " ".join(run("inspect", "bench").err.split())
    right = {str(number): {page(number + 1): 1} for number in range(3)}
    assert read({}, "--first-page", 0).grades == right
    task = read({"benchmark.toml": '[b]\nlayout = "documents"\nfirst_page = 0\n'})
    assert (task.grades, task.findings) == (right, {})


def test_a_stray_page_0_is_no_sign_where_the_last_page_is_cited():
    files = A | {"questions.csv": HEAD + "a,a.pdf,0\nb,a.pdf,3\n"}
    assert "looks-counted-from-0" not in read(files).findings
    files = {"questions.csv": HEAD + "a,a.pdf,1\nb,a.pdf,3\n"}
    assert "looks-counted-from-1" in read(files, "--first-page", 0).findings


def test_a_lockfile_and_a_policy_hold_a_result_to_the_way_of_counting(encoder, key):
    bench = builders.write("bench", A | {"questions.csv": HEAD + "a,a.pdf,1\n"})
    run("fetch", bench)
    evaluate = ["eval", bench, "--encoder", encoder, "--index=full", "--key", key, "--out", "r"]
    assert "`first_page`" in run(*evaluate, "--first-page=0", "--locked", code=1).err
    Path("p.toml").write_text('keys = ["key.pub"]\nlockfiles = ["lockfiles/bench.lock.json"]\n')
    for options, code in {(): 0, ("--first-page=0",): 1}.items():
        run(*evaluate, *options)
        run("verify", "r", "--key=key.pub", "--depth=inputs")
        run("verify", "r", "--key=key.pub", "--depth=inputs", "--from", bench, code=code)
        run("verify", "r", "--policy", "p.toml", code=code)


def test_a_question_about_a_single_image_needs_no_page():
    table = HEAD + "".join(f"x{cell},p.png,{cell}\n" for cell in ("", "1", "0", "17", "cover"))
    task = read({"p.png": png(0), "questions.csv": table})
    assert list(task.grades.values()) == [{"p.png": 1}] * 5
    assert [len(examples) for examples in task.findings.values()] == [3]


def test_a_question_with_no_page_can_be_judged_by_its_document():
    assert "--judge-by document" in refusal(A | {"questions.csv": "query,document\nx,a.pdf\n"})
    whole = {page(number): 1 for number in (1, 2, 3)}
    assert read({}, "--judge-by", "document").grades == {"0": whole}
    mixed = {"questions.csv": HEAD + "x,a.pdf,\ny,a.pdf,2\n"}
    assert read(mixed).findings == {"no-evidence": ["query 0 (questions.csv, line 2)"]}
    task = read(mixed, "--judge-by", "document")
    assert task.grades == {"0": whole, "1": {page(2): 1}}
    assert task.facets["0"] == {"evidence": ["document"]}


def test_columns_are_mapped_by_a_flag_or_by_the_description():
    files = A | {"fragen.csv": "Frage;Datei;Seite;source\nx;a.pdf;2;web\n", "prices.csv": "a\n1\n"}
    flags = ["--column=query=Frage", "--column=document=Datei", "--column=pages=Seite"]
    assert read(files, *flags).grades == {"0": {page(2): 1}}
    assert "no column frage" in refusal({}, "--column=frage=Frage")
    assert "no table in" in refusal({}, *flags, "--column=query=Fragen")
    assert "is not a folder" in run("inspect", "demo", *flags, code=2).err
    columns = 'columns = {query = "Frage", document = "Datei", pages = "Seite"}'
    toml = f'[b]\nlayout = "documents"\n{columns}\n'
    assert read({"benchmark.toml": toml}).grades == {"0": {page(2): 1}}


def test_a_column_that_two_tables_name_differently_is_mapped_for_each():
    files = {"corpus.csv": "key\nd1\n", "queries.csv": "nr,ask\n7,x\n"}
    files["qrels.csv"] = "nr,hit,worth\n7,d1,2\n"
    names = [
        "query-id=nr",
        "query=ask",
        "corpus.corpus-id=key",
        "qrels.corpus-id=hit",
        "grade=worth",
    ]
    assert read(files, *(f"--column={name}" for name in names)).grades == {"7": {"d1": 2}}


def evidence(*cited):
    return [{"doc_name": name, "evidence_page_num": n, "evidence_text": "..."} for name, n in cited]


PUBLISHED = {
    "FinanceBench": (
        {"question": "x", "doc_name": "a", "evidence": evidence(("a", 1), ("b", 0))},
        {"0": {page(2): 1, page(1, "b.pdf"): 1}},
    ),
    "FinanceBench's id": (
        {"financebench_id": "f_1", "question": "x", "evidence": evidence(("a", 0))},
        {"f_1": {page(1): 1}},
    ),
    "MMDocIR": (
        {
            "doc_name": "a.pdf",
            "questions": [{"Q": q, "page_id": [n, 2]} for n, q in enumerate("xy")],
        },
        {"0": {page(1): 1, page(3): 1}, "1": {page(2): 1, page(3): 1}},
    ),
    "LongDocURL": (
        {"question_id": "l", "question": "x", "pdf_path": "/x/a.pdf", "evidence_pages": [2]},
        {"l": {page(2): 1}},
    ),
    "Double-Bench": (
        {"question": "x", "doc_path": "docs/a", "reference_page": [1]},
        {"0": {page(2): 1}},
    ),
    "our own names": (
        {"query": "x", "evidence": [{"id": 5, "document": "a.pdf", "page": 1, "relevance": 2}]},
        {"0": {page(1): 2}},
    ),
}


@pytest.mark.parametrize("shape", PUBLISHED)
@pytest.mark.parametrize("name", ["data/published.jsonl", "questions.parquet"])
def test_questions_are_read_as_their_benchmarks_publish_them(shape, name):
    record, grades = PUBLISHED[shape]
    table = builders.parquet([record]) if name.endswith("parquet") else json.dumps(record)
    files = {name: table, "b.pdf": toy.pdf("b"), "data/about.jsonl": '{"doc_name": "a"}'}
    assert read(A | files).grades == grades


def test_a_nested_question_at_fault_is_named_by_its_line_and_so_are_its_other_keys():
    records = [
        {"question": q, "evidence": found}
        for q, found in {"x": evidence(("a", 0)), "y": []}.items()
    ]
    lines = "\n\n".join(json.dumps(record | {"doc_name": "a"}) for record in records)
    assert read(A | {"questions.jsonl": lines}).findings == {
        "counted-from-0": ["questions.jsonl, as FinanceBench"],
        "no-evidence": ["query 1 (questions.jsonl, line 3)"],
        "unused-columns": ["evidence_text (questions.jsonl)"],
    }
