"""Over generated folders: what is used and what the findings name add up to what was given."""

import csv
import io
import json
import re
import shutil
from functools import cache

from hypothesis import given, settings
from hypothesis import strategies as st
from test_pool import tiff

from support import builders
from support.reading import png, read

# Each kind of file, by its extension: its bytes, its pages, and its frames that are not pages.
KINDS = {
    "pdf": (cache(lambda: builders.text_pdf("one", "two", "three")), 3, 0),
    "PNG": (lambda: png(0), 1, 0),
    "tif": (cache(lambda: tiff((9, 0), (3, 1), (9, 0))), 2, 1),
    "docx": (lambda: b"x", 0, 0),
    "heic": (lambda: b"x", 0, 0),
    "csv": (lambda: b"sku,eur\n1,2\n", 0, 0),
}
FOLDERS = ["", "2024/", "documents/", "Documents/x/", "deep/er/"]
EXTRA_COLUMNS = st.lists(st.sampled_from(["notes", "author", "difficulty", "Seite"]), unique=True)
FORMS = st.sampled_from(["csv", "tsv", "jsonl"])


def table(form, rows):
    """Return the text of a table, and the line of its first row."""
    if form == "jsonl":
        return "".join(json.dumps(row) + "\n" for row in rows), 1
    writer = csv.DictWriter(
        text := io.StringIO(), rows[0], delimiter={"csv": ",", "tsv": "\t"}[form]
    )
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue(), 2


def read_afresh(files):
    shutil.rmtree("bench", ignore_errors=True)
    return read(files)


def examples(task, *kinds):
    return [example for kind in kinds for example in task.findings.get(kind, [])]


def numbers(task, file, *kinds):
    """The lines or rows of one file that these kinds of finding name."""
    pattern = rf"{re.escape(file)}, (?:line|row) (\d+)"
    return [int(n) for n in re.findall(pattern, "\n".join(examples(task, *kinds)))]


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.sampled_from(FOLDERS), st.sampled_from(list(KINDS))), max_size=8),
    st.lists(
        st.fixed_dictionaries(
            {
                "query": st.sampled_from(["pump", "valve", " "]),
                "document": st.sampled_from(["cited.pdf", "/share/Cited", ""]),
                "pages": st.sampled_from(["1", "2-3", "3;9", "0", "9", ""]),
                "answer": st.sampled_from(["7", "7", "Not answerable"]),
            }
        ),
        max_size=10,
    ),
    EXTRA_COLUMNS,
    FORMS,
    st.sampled_from(["", "documents/"]),
)
def test_documents_and_questions_add_up(others, rows, extra, form, home):
    kinds = {f"{folder}f{n}.{kind}": kind for n, (folder, kind) in enumerate(others)}
    is_confined = any(path.lower().startswith("documents/") for path in kinds)
    kinds[f"{'documents/' if is_confined else home}cited.pdf"] = "pdf"
    rows = [{"query": "belt", "document": "cited.pdf", "pages": "1", "answer": "7"}, *rows]
    text, first_line = table(form, [row | dict.fromkeys(extra, "x") for row in rows])
    questions = f"questions.{form}"
    task = read_afresh({path: KINDS[kind][0]() for path, kind in kinds.items()} | {questions: text})

    pooled = {page.partition("#")[0] for page in task.pool}
    left_out = examples(task, "unused-files", "not-a-document")
    assert sorted(path.rpartition("/")[2] for path in (*pooled, *left_out)) == sorted(
        path.rpartition("/")[2] for path in kinds
    )
    given_frames = sum(sum(KINDS[name.rpartition(".")[2]][1:]) for name in pooled)
    assert len(task.pool) + len(examples(task, "not-pages")) == given_frames
    used = [first_line + int(query) for query in task.grades]
    named = numbers(task, questions, "empty-rows", "unanswerable", "no-evidence")
    assert sorted(used + named) == list(range(first_line, first_line + len(rows)))
    assert examples(task, "unused-columns") == [f"{name} ({questions})" for name in extra]
    outside = [n for n, row in enumerate(rows, first_line) if "9" in row["pages"] and n in used]
    assert set(outside) <= set(numbers(task, questions, "bad-evidence-pages"))


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from("qrsz"), st.sampled_from("abx"), st.integers(0, 2)), max_size=12
    ),
    st.lists(st.sampled_from(["spare.png", "pics/c.png", "notes.md"]), unique=True),
    EXTRA_COLUMNS,
    FORMS,
)
def test_a_corpus_with_queries_and_qrels_adds_up(qrels, others, extra, form):
    more = dict.fromkeys(extra, "x")
    qrels = [("q", "a", 1), *qrels]
    tables = {
        "corpus": [{"corpus-id": page, "image": f"{page}.png"} for page in "ab"],
        "queries": [{"query-id": query, "query": query} for query in "qrs"],
        "qrels": [{"query-id": q, "corpus-id": page, "score": grade} for q, page, grade in qrels],
    }
    files = {f"{n}.{form}": table(form, [row | more for row in t])[0] for n, t in tables.items()}
    task = read_afresh(files | {name: png(name) for name in ("pics/a.png", "pics/b.png", *others)})

    assert task.pool == ["a", "b"]
    assert sorted(examples(task, "unused-files", "unused-images")) == sorted(others)
    assert len(task.grades) + len(examples(task, "unjudged-queries")) == 3
    named = numbers(task, f"qrels.{form}", "qrels-of-other-queries", "repeated-qrels")
    assert sum(map(len, task.grades.values())) + len(set(named)) == len(qrels)
    unused = {f"{name} ({file})" for name in extra for file in files}
    assert set(examples(task, "unused-columns")) == unused


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["x", "y", "", None]), st.sampled_from("ab"), st.sampled_from("ab")
        ),
        max_size=8,
    ),
    EXTRA_COLUMNS,
)
def test_paired_rows_add_up(rows, extra):
    rows = [("first", "a", "a"), *rows]
    records = [row | dict.fromkeys(extra, "x") for row in builders.paired_rows(*rows)]
    task = read_afresh({"test.parquet": builders.parquet(records)})

    file = "test.parquet"
    used = list(map(int, task.grades))
    assert sorted(used + numbers(task, file, "empty-rows")) == list(range(len(rows)))
    assert len(task.pool) + len(numbers(task, file, "repeated-pages")) == len(rows)
    first_picture = {name: picture for _, name, picture in reversed(rows)}
    lost = [n for n, (_, name, picture) in enumerate(rows) if picture != first_picture[name]]
    assert numbers(task, file, "conflicting-images") == lost
    assert examples(task, "unused-columns") == [f"{name} ({file})" for name in extra]
