"""Small benchmarks and vector files, written as users would write them."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pymupdf
import pytest

from support import toy

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests" / "samples"
CATALOG = ROOT / "vdrfreeze" / "catalog" / "families"
DEMO = CATALOG.parents[1] / "benchmarks" / "demo"
SHARED = ROOT.parent / "shared" / "data"
QUESTIONS = "query,document,pages\nred barn,a.pdf,1\nblue sky,a.pdf,2-3\ngreen hill,b.pdf,2\n"


def real_data(name):
    if not (SHARED / name).exists():
        pytest.skip(f"the third-party data {name} is not beside this checkout")
    return SHARED / name


def write(folder, files):
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(folder)


def parquet(rows, rows_a_group=2):
    pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO(), row_group_size=rows_a_group)
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def text_pdf(*texts, **saving):
    with pymupdf.open() as document:
        for text in texts:
            document.new_page(width=200, height=100).insert_text((10, 50), text)
        return document.tobytes(no_new_id=True, **saving)


def document_files(questions=QUESTIONS):
    """Five pages and three questions."""
    pdfs = {"a.pdf": toy.pdf("a1", "a2", "a3"), "b.pdf": toy.pdf("b1", "b2")}
    return pdfs | {"questions.csv": questions}


def documents(folder="bench", questions=QUESTIONS):
    return write(folder, document_files(questions))


def paired_rows(*rows):
    """Each row is a query, a file name and, if it is not the name, the picture's key."""
    return [{"query": r[0], "image": toy.cell(r[-1]), "image_filename": r[1]} for r in rows]


def vectors(folder, pages, queries, positions=None):
    """Write an --embeddings folder from dicts of id -> vectors."""

    def rows(items):
        return [{"id": i, "vectors": np.asarray(v, float).tolist()} for i, v in items.items()]

    of_pages = [
        row | {"positions": positions[row["id"]]} if positions else row for row in rows(pages)
    ]
    tables = {"pages.parquet": parquet(of_pages, 64), "queries.parquet": parquet(rows(queries), 64)}
    return write(folder, tables)


def with_vectors(pages, queries, qrels, positions=None, folder="bench"):
    """Write a benchmark of ids alone and its vectors. Returns the arguments that evaluate them."""
    judged = [f"{q}\t{page}\t{g}\n" for q, grades in qrels.items() for page, g in grades.items()]
    files = {
        "corpus.csv": "corpus-id\n" + "".join(f"{page}\n" for page in pages),
        "queries.csv": "query-id,query\n" + "".join(f"{q},about {q}\n" for q in queries),
        "qrels.tsv": "query-id\tcorpus-id\tscore\n" + "".join(judged),
    }
    embeddings = vectors(f"{folder}-vectors", pages, queries, positions)
    return ["eval", write(folder, files), "--embeddings", embeddings]


def random_vectors(pages=12, queries=5, tokens=40, width=16, seed=0, folder="bench"):
    """Pages with positions, and queries that are noisy copies of some of one page's tokens."""
    random = np.random.default_rng(seed)
    of_pages = {f"p{i}": random.normal(size=(tokens, width)) for i in range(pages)}
    of_queries = {
        f"q{i}": of_pages[f"p{i % pages}"][:3] + random.normal(size=(3, width))
        for i in range(queries)
    }
    qrels = {f"q{i}": {f"p{i % pages}": 2, f"p{(i + 1) % pages}": 1} for i in range(queries)}
    positions = {page: random.random((tokens, 2)).tolist() for page in of_pages}
    return with_vectors(of_pages, of_queries, qrels, positions, folder)
