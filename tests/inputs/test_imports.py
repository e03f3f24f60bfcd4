"""Runs and vectors from elsewhere: each form gives the same scores, and a broken one is named."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from support import builders, results, toy
from support.command import ask, run

IDS = {
    "corpus.csv": "corpus-id\nd1\nd2\nmy d3\n",
    "queries.csv": "query-id,query\nq1,pump\n",
    "qrels.txt": "q1 0 d2 1\n",
}
SCORES = {"q1": {"d2": 2.5, "d1": 3.5, "my d3": 0.5}}
ROWS = [{"q_id": "q1", "doc_id": page, "score": score} for page, score in SCORES["q1"].items()]
RUNS = {
    "plain.trec": "q1 Q0 d1 1 3 t\nq1 Q0 d2 2 2 t\nq1 Q0 my d3 3 1 t\n",
    "loose.trec": "# mine\nq1 0 d1 - 3e0 my tag\nq1 0 d2 - 2 7 x\nq1 0 my%20d3 - -inf t\n",
    "headed.trec": "qid Q0 docno rank score tag\n"
    "q1 Q0 d1 1.0 3 t\nq1 Q0 d2 2.0 2 t\nq1 Q0 my d3 3.0 1 t\n",
    "msmarco.tsv": "q1\td1\t1\nq1\td2\t2\nq1\tmy d3\t3\n",
    "scores.tsv": "q1\td2\t1.5\nq1\td1\t2\nq1\tmy d3\t1\n",
    "beir.json": json.dumps(SCORES),
    "lists.json": json.dumps({"q1": ["d1", "d2", "my d3"]}),
    "T_predictions.json": json.dumps(
        {"mteb_model_meta": {}, "default": {"dev": {"q1": {"d2": 1}}, "test": SCORES}}
    ),
    "records.jsonl": "\n".join(map(json.dumps, ROWS)),
    "ranx.parquet": builders.parquet(ROWS),
    "german.csv": "Query;Doc ID;Score\nq1;d2;2,5\nq1;d1;3,500\nq1;my d3;0,5\n",
}


def score(content, *flags, name="run", bench=None, code=0):
    builders.write(".", {name: content})
    return ask("score", bench or builders.write("b", IDS), "--run", name, *flags, code=code)


def findings(result):
    return results.findings(result["tasks"][0])


@pytest.mark.parametrize("name", RUNS)
def test_each_form_of_a_run_gives_the_same_ranking(name):
    result = score(RUNS[name], name=name)
    assert results.lines(result, "rankings")[0]["pages"] == ["d1", "d2", "my d3"]
    assert findings(result) == ({"run-not-table-rows": 1} if name == "loose.trec" else {})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("r.tsv", "q1\td1\t2\nq1\td2\t1\n", "could be ranks or scores"),
        ("r.trec", "q1 Q0 d1 1 3 t\nq1 Q0 d2 2 nan t\n", "line 2 is not a ranked page"),
        ("r.json", '{"q1": {"d1": 1, "d1": 2}}', "ranks d1 twice"),
        ("r.json", '{"q1": {"d1": NaN}}', "the score of d1 is not a number"),
        ("r.json", '{"q1": {"d1": 1', "not valid JSON"),
        ("r.csv", "qid,file,score\nq1,d1,1\n", "no column for: corpus-id"),
        ("r.json", '```\n{"q1": {"d1": 1}}\n```', "not valid JSON"),
        ("r.csv", "qid,docno,distance\nq1,d1,1\n", "no column for: score"),
        ("r.csv", 'qid,docno,score\nq1,d1,"1,200"\n', "thousands or decimals"),
        ("r.json", '{"mteb_model_meta": {}, "en": {"test": {}}, "fr": {"test": {}}}', "subset"),
    ],
)
def test_a_run_that_could_be_misread_is_refused(name, content, cause):
    problem = score(content, name=name, code=2)["error"]["problem"]
    assert name in problem
    assert cause in problem


@pytest.mark.parametrize(
    ("name", "content", "pages"),
    [
        ("r.csv", "qid,docno,score\n1.0,7,2\n1.0,caf\u00e9,1\n", ["007", "caf\u00e9"]),
        ("r.trec", "1 Q0 cafe\u0301 1 2 t\n", ["caf\u00e9"]),
    ],
)
def test_ids_that_a_spreadsheet_or_a_mac_respelt_still_match(name, content, pages):
    files = {
        "corpus.csv": "id\n007\ncaf\u00e9",
        "queries.csv": "id,query\n1,q",
        "qrels": "1 0 007 1",
    }
    result = score(content, name=name, bench=builders.write("respelt", files))
    assert results.lines(result, "rankings")[0]["pages"] == pages


@pytest.mark.slow
def test_mteb_s_predictions_give_mteb_s_score():
    predictions = builders.real_data("mteb-predictions") / "siglip_predictions.json"
    bench = builders.real_data("mmlongbench-small")
    result = ask("score", bench, "--run", predictions, "--protocol", "mteb")
    assert results.metrics(result)["ndcg@10"] == pytest.approx(0.39716, abs=5e-6)


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        ("q1 Q0 d2 1 0.1 t\nq1 Q0 d1 2 0.5 t\n", "scores-against-ranks"),
        ('{"q1": {"d2": 0.1, "d1": 0.5, "my d3": 0.9}}', "scores-against-ranks"),
        ("q1 Q0 d1 1 1 t\nq1 Q0 d2 2 1 t\n", "all-scores-tie"),
        ("q1 Q0 d0 1 2 t\nq1 Q0 d1 2 1 t\n", "ids-off-by-one"),
    ],
)
def test_a_broken_run_is_a_finding(content, kind):
    assert findings(score(content))[kind] == 1


def eight_documents():
    pdfs = {f"{n}.pdf": toy.pdf(f"{n}a", f"{n}b", f"{n}c") for n in range(8)}
    rows = "".join(f"x{n},{n}.pdf,2\n" for n in range(8))
    return builders.write("docs", pdfs | {"questions.csv": "query,document,pages\n" + rows})


def ranked(*pages_of_query):
    return json.dumps({n: [page(n) for page in pages_of_query] for n in range(8)})


def test_a_run_that_never_leaves_a_query_s_document_is_a_finding():
    own = ranked(lambda n: f"{n}.pdf#page=2", lambda n: f"{n}.pdf#page=1")
    assert findings(score(own, bench=eight_documents())) == {"within-document-run": 8}
    wide = ranked(
        lambda n: f"{n}.pdf#page=2", lambda n: f"{n}.pdf#page=1", lambda n: "0.pdf#page=3"
    )
    assert findings(score(wide, bench="docs")) == {}


@pytest.mark.parametrize(
    "page",
    [lambda n: f"{n}.pdf#page=1", lambda n: f"{(n + 1) % 8}.pdf#page=2"],
    ids=["page", "query"],
)
def test_a_run_that_is_off_by_one_is_a_finding_that_verify_recomputes(page):
    result = score(ranked(page), bench=eight_documents())
    assert findings(result)["shifted-ids"] >= 7
    run("verify", result["path"], "--depth", "inputs")


def npy(array, **options):
    np.save(file := io.BytesIO(), array, **options)
    return file.getvalue()


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def bfloat16(items):
    """Write what torch would: the upper half of each float32."""
    halves = {name: (vectors.view("u4") >> 16).astype("u2") for name, vectors in items.items()}
    data = safetensors.numpy.save(halves)
    size = int.from_bytes(data[:8], "little")
    header = data[8 : 8 + size].replace(b'"U16"', b'"BF16"')
    return len(header).to_bytes(8, "little") + header + data[8 + size :]


def padded(items):
    return np.stack([np.pad(one, ((0, 4 - len(one)), (0, 0))) for one in items.values()])


def drawn(prefix, count):
    """Ragged vectors that bfloat16 holds exactly, with ids that are not in sorted order."""
    random = np.random.default_rng(count)
    shapes = {f"{prefix}{n}": (1 + n % 4, 16) for n in range(count)}
    return {
        name: random.integers(-40, 40, shape).astype("f4") / 8 for name, shape in shapes.items()
    }


PAGES = drawn("p", 12)
QUERIES = {f"q{n}": PAGES[f"p{n}"] for n in range(10)}
QRELS = {f"q{n}": {f"p{n}": 1} for n in range(10)}
FORMS = {
    "npz by id": lambda items: {"npz": npz(**items)},
    "npz joined": lambda items: {
        "npz": npz(
            ids=list(items),
            embeddings=np.concatenate(list(items.values())),
            lengths=list(map(len, items.values())),
        )
    },
    "npy with ids": lambda items: {
        "npy": npy(padded(items)[::-1]),
        "txt": "\r\n".join(reversed(items)),
    },
    "npy in order": lambda items: {"npy": npy(padded(items))},
    "safetensors": lambda items: {"safetensors": safetensors.numpy.save(items)},
    "bfloat16": lambda items: {"safetensors": bfloat16(items)},
}


@pytest.mark.parametrize("form", FORMS)
def test_arrays_give_the_result_that_parquet_gives(form):
    *command, parquet = builders.with_vectors(PAGES, QUERIES, QRELS)
    for stem, items in (("pages", PAGES), ("queries", QUERIES)):
        builders.write(
            "arrays", {f"{stem}.{end}": data for end, data in FORMS[form](items).items()}
        )
    result = ask(*command, "arrays", "--index", "full")
    assert result["result_id"] == ask(*command, parquet, "--index", "full")["result_id"]
    assert findings(result) == ({"unnamed-rows": 2} if form == "npy in order" else {})


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("pages.npy", npy(np.array([Trap()]), allow_pickle=True), "pickle is never read"),
        ("pages.npz", npz(p0=np.array([Trap()])), "pickle is never read"),
        ("pages.npy", npy(padded(PAGES)[1:]), "11 rows and no ids"),
        ("pages.npy", npy(padded(PAGES))[:-9], "damaged or incomplete"),
        ("pages.npz", npz(**PAGES)[:-9], "damaged or incomplete"),
        ("pages.safetensors", safetensors.numpy.save(PAGES)[:-9], "damaged or incomplete"),
        ("pages.npz", npz(vectors=padded(PAGES), mask=[1]), "unknown meaning"),
        ("pages.npz", npz(vectors=padded(PAGES), ids=[f"p{n + 1}" for n in range(12)]), "by one"),
    ],
    ids=range(8),
)
def test_arrays_that_cannot_be_used_are_refused(name, content, cause):
    *command, _ = builders.with_vectors(PAGES, QUERIES, QRELS)
    builders.write("arrays", {name: content, "queries.npz": npz(**QUERIES)})
    error = " ".join(run(*command, "arrays", code=2).err.split())
    assert name in error
    assert cause in error
    assert not Path("unpickled").exists()


NOISE = np.random.default_rng(0)
BROKEN = {
    "the same": ({page: np.ones((2, 16)) for page in PAGES}, "collapsed-vectors"),
    "nearly the same": (
        {page: PAGES["p3"] + NOISE.normal(0, 1e-4, (4, 16)) for page in PAGES},
        "collapsed-vectors",
    ),
    "one token repeated": ({p: v[:1].repeat(3, 0) for p, v in PAGES.items()}, "collapsed-vectors"),
    "packed bits": ({page: NOISE.integers(0, 256, (2, 16)) for page in PAGES}, "not-coordinates"),
    "raw bfloat16": ({p: v.view("i4") >> 16 for p, v in PAGES.items()}, "not-coordinates"),
    "shifted": ({f"p{n}": PAGES[f"p{(n + 1) % 12}"] for n in range(12)}, "shifted-ids"),
}


@pytest.mark.parametrize(("pages", "kind"), BROKEN.values(), ids=BROKEN)
def test_broken_vectors_are_a_finding(pages, kind):
    result = ask(*builders.with_vectors(pages, QUERIES, QRELS), "--index", "full")
    assert set(findings(result)) == {kind}
    run("verify", result["path"], "--depth", "scores")


def test_vectors_quantised_to_int8_are_no_finding():
    pages = {page: np.rint(NOISE.normal(0, 30, (4, 16))).clip(-128, 127) for page in PAGES}
    assert findings(ask(*builders.with_vectors(pages, QUERIES, QRELS), "--index", "full")) == {}


def test_verdicts_on_pages_may_be_0_and_1():
    builders.write(".", {"v.csv": "query-id,corpus-id,verdict\nq1,d1,1.0\nq1,d2,0\n"})
    result = score(RUNS["plain.trec"], "--verdicts", "v.csv", "--judge", "me")
    assert results.lines(result, "judgments", task=1)[0]["grades"] == [["d1", 1]]
    builders.write(".", {"v.csv": "query-id,corpus-id,verdict\nq1,d1,-1\n"})
    score(RUNS["plain.trec"], "--verdicts", "v.csv", "--judge", "me", code=2)


@pytest.mark.parametrize(
    ("verdicts", "accuracy", "kinds"),
    [
        ([1, 1, 1, 0], 0.75, {"pass-or-fail"}),
        ([True, False, False, False], 0.25, {"pass-or-fail"}),
        ([1, 1, 1, 4], 0.25, set()),
        ([1, 1, 1, 1], 0, {"only-lowest-grades"}),
    ],
)
def test_verdicts_on_answers_may_be_0_and_1(verdicts, accuracy, kinds):
    questions = "".join(f"q{n},colour,red\n" for n in range(4))
    rows = [json.dumps({"id": f"q{n}", "verdict": verdict}) for n, verdict in enumerate(verdicts)]
    builders.write(".", {"q.csv": "id,question,answer\n" + questions, "a.jsonl": "\n".join(rows)})
    result = ask("score", "q.csv", "--answers", "a.jsonl", "--judge", "me")
    assert (results.metrics(result)["accuracy"], set(findings(result))) == (accuracy, kinds)


def test_a_run_of_chunks_keeps_each_page_s_best_on_request():
    chunks = "q1 Q0 d1 1 9 t\nq1 Q0 d1 2 8 t\nq1 Q0 d2 3 7 t\nq1 Q0 d1 4 1 t\n"
    assert "--chunks" in score(chunks, code=2)["error"]["advice"]
    result = score(chunks, "--chunks")
    (ranking,) = results.lines(result, "rankings")
    assert (ranking["pages"], ranking["scores"]) == (["d1", "d2"], [9, 7])
    assert findings(result) == {"merged-chunks": 2}
    experiment = 'version = 1\nbenchmarks = ["./b"]\n[systems.s]\nrun = "run"\nchunks = true\n'
    builders.write(".", {"e.toml": experiment})
    assert result["result_id"] in run("run", "e.toml", "--json").out


def test_ties_show_in_the_terminal_only_if_they_decide_the_metric():
    def shown(d1, d2, d3):
        builders.write(".", {"r.json": json.dumps({"q1": {"d2": d2, "d1": d1, "my d3": d3}})})
        return " ".join(run("score", builders.write("b", IDS), "--run", "r.json").out.split())

    second = 1 / np.log2(3)
    assert f"1 of 1 queries; in another order it could be {second:.4f} to 1.0000" in shown(2, 2, 1)
    assert "ties decide" not in shown(1, 2, 1)
