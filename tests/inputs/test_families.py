"""Each family, as a stand-in in its real schema and with its traps, fetched from a loopback Hub.

Expected scores come from `toy.score` and pytrec_eval, never from the tool.
"""

import hashlib
import json
import shutil

import numpy as np
import pytest

from support import builders, results, toy
from support.builders import paired_rows, parquet
from support.command import ask, run
from support.hub import HEAD
from vdrfreeze.catalog import defects, search

ONLY = "00000-of-00001.parquet"


@pytest.fixture
def evaluate(encoder):
    def evaluate(*arguments):
        result = ask("eval", *arguments, "--encoder", encoder, "--index", "full")
        run("verify", result["path"])
        return result | {"by_name": {task["name"]: task for task in result["tasks"]}}

    return evaluate


def check(task, pages, queries):
    """`pages` maps ids to pictures' keys; `queries` lists each text with its grades."""
    qrels = dict(enumerate(grades for _, grades in queries))
    scores = {
        number: {page: toy.score(text, key) for page, key in pages.items()}
        for number, (text, _) in enumerate(queries)
    }
    assert results.counts(task) == (len(queries), len(pages), sum(map(len, qrels.values())))
    assert task["results"][0]["metrics"] == results.expected_metrics(scores, qrels)


def named(*keys):
    return {str(key): key for key in keys}


def ndcg(holder):
    return holder["results"][0]["metrics"]["ndcg@10"]


def beir(corpus, queries, qrels, split="test", folder=""):
    judged = [{"query-id": q, "corpus-id": page, "score": grade} for q, page, grade in qrels]
    tables = {"corpus": corpus, "queries": queries, "qrels": judged}
    return {f"{folder}{role}/{split}-{ONLY}": parquet(rows) for role, rows in tables.items()}


def corpus_of(*ids, column="corpus-id"):
    return [{column: name, "image": toy.cell(name)} for name in ids]


def queries_of(*texts, **columns):
    return [
        {"query-id": number, "query": text} | {key: v[number] for key, v in columns.items()}
        for number, text in enumerate(texts)
    ]


def test_vdr_multilingual(hub, evaluate):
    rows = [  # page types out of order, candidates with no query, and the French repeat
        ("t1", "quel tarif", "text"),
        ("v1", "quelle courbe", "visual"),
        ("m1", "quel plan", "mix"),
        ("t2", "combien", "text"),
        ("t1", "quel tarif", "text"),
        *((f"{kind[0]}{n}", None, kind) for kind in ("text", "visual", "mix") for n in (7, 8, 9)),
    ]
    table = [
        {"id": i, "query": query, "image": toy.cell(i), "pagetype": kind, "language": "fr"}
        for i, query, kind in rows
    ]
    hub.repositories["llamaindex/vdr-multilingual-test"] = {
        "fr/eval.parquet": parquet(table),
        "de/eval.parquet": b"never fetched",
    }
    result = evaluate("vdr-multilingual/fr", "--variant", "dedup")
    tasks, text_pages = result["by_name"], named("t1", "t2", "t7", "t8", "t9")
    asked = [("quel tarif", {"t1": 1}), ("combien", {"t2": 1})]
    check(tasks["vdr-multilingual/fr/text"], text_pages, [*asked, asked[0]])
    check(tasks["vdr-multilingual/fr/text+dedup"], text_pages, asked)
    check(
        tasks["vdr-multilingual/fr/mix"], named("m1", "m7", "m8", "m9"), [("quel plan", {"m1": 1})]
    )
    assert hub.downloads == ["fr/eval.parquet"]
    assert list(result["summary"]) == ["vdr-multilingual/fr", "vdr-multilingual/fr+dedup"]

    (pooled,) = evaluate("vdr-multilingual/fr", "--protocol", "mteb")["tasks"]
    assert pooled["name"] == "vdr-multilingual@mteb/fr"
    counts = pooled["results"][0]["counts"]
    assert (counts["pages"], counts["qrels"]) == (13, 4)


def test_visrag(hub, evaluate):
    pages = named(*(f"deck_{n}.jpg" for n in range(7)))
    queries = [
        {"query-id": "q-a", "query": "what sold", "answer": ["1"], "is_numerical": 1},
        {"query-id": "q-b", "query": "who spoke", "answer": ["x", "y"], "is_numerical": 0},
    ]
    qrels = [("q-a", "deck_1.jpg", 1), ("q-a", "deck_4.jpg", 1), ("q-b", "deck_6.jpg", 1)]
    for name in ("SlideVQA", "ChartQA"):
        files = beir(corpus_of(*pages), queries, qrels, split="train")
        hub.repositories[f"openbmb/VisRAG-Ret-Test-{name}"] = files
    result = evaluate("visrag/slidevqa", "visrag/chartqa")
    expected = [("what sold", {"deck_1.jpg": 1, "deck_4.jpg": 1}), ("who spoke", {"deck_6.jpg": 1})]
    check(result["tasks"][0], pages, expected)
    assert result["summary"] == {}


def test_mmlongbench_doc(hub, evaluate, tmp_path):
    def row(question, pages, document="a.pdf", answer="7", kind="Int"):
        return {
            "doc_id": document,
            "doc_type": f"type of {document}",
            "question": question,
            "answer": answer,
            "evidence_pages": pages,
            "evidence_sources": "['Table', 'Chart']" if "," in pages else "['Table']",
            "answer_format": kind,
        }

    table = parquet(
        [
            row("the last page", "[3]"),
            row("two pages, one twice", "[1, 2, 2]", "b.pdf"),
            row("page zero", "[0]"),
            row("past the end", "[1418]"),
            row("no evidence", "[]"),
            row("has evidence all the same", "[1]", answer="Not answerable", kind="None"),
        ]
    )
    files = {f"documents/{name}": data for name, data in builders.document_files().items()}
    del files["documents/questions.csv"]
    hub.repositories["yubo2333/MMLongBench-Doc"] = files | {f"data/train-{ONLY}": table}

    # The catalog knows the real file's hash, so it refuses a stand-in, until a lockfile pins that.
    assert "bcdac3c9" in run("fetch", "mmlongbench-doc/1091", code=1).err
    entry = (builders.CATALOG / "mmlongbench-doc.toml").read_text()
    entry = entry.replace(entry[entry.index("bcdac3c9") :][:64], hashlib.sha256(table).hexdigest())
    builders.write("own", {"benchmark.toml": entry[: entry.index("# The makers' revision")]})
    run("fetch", "own")

    result = evaluate("mmlongbench-doc/1091", "--variant", "within-document")
    task, within = result["tasks"]
    pages = {f"{k[0]}.pdf#page={k[1]}": k for k in ("a1", "a2", "a3", "b1", "b2")}
    both = {"b.pdf#page=1": 1, "b.pdf#page=2": 1}
    check(task, pages, [("the last page", {"a.pdf#page=3": 1}), ("two pages, one twice", both)])
    assert results.findings(task) == {
        "unanswerable": 1,
        "bad-evidence-pages": 2,
        "no-evidence": 3,
        "repeated-evidence-pages": 1,
    }
    assert task["counts"]["official"]["queries"] == 1091
    facets = task["results"][0]["facets"]
    assert {v: s["queries"] for v, s in facets["evidence_sources"].items()} == {
        "Chart": 1,
        "Table": 2,
    }
    assert within["name"] == "mmlongbench-doc/1091+within-document"
    searched = [{page[0] for page in r["pages"]} for r in results.lines(result, "rankings", task=1)]
    assert searched == [{"a"}, {"b"}]


def test_mtebs_mmlongbench_is_another_copy(hub, evaluate):
    qrels = [(0, 0, 1), (0, 1, 1), (0, 2, 1), (1, 3, 1)]
    queries = queries_of("first", "second", corpus_range=[[0, 1, 2], [3]])
    hub.repositories["VLM2Vec/MMLongBench-doc"] = beir(corpus_of(*range(4)), queries, qrels)
    (task,) = evaluate("mmlongbench-doc/1091", "--protocol", "mteb")["tasks"]
    assert task["name"] == "mmlongbench-doc@mteb"
    check(task, named(*range(4)), [("first", dict.fromkeys("012", 1)), ("second", {"3": 1})])


def test_jinavdr(hub, evaluate):
    def table(*rows):
        return parquet([row | {"text_description": "ocr text"} for row in paired_rows(*rows)])

    first = [("why", 17), ("how many", 17), (None, 18)]  # numeric names, and a page in two rows
    second = [(None, 19), ("who", 20), (None, 21)]
    hub.repositories["jinaai/ChartQA"] = {
        "data/test-00000-of-00002.parquet": table(*first),
        "data/test-00001-of-00002.parquet": table(*second),
    }
    hub.repositories["jinaai/airbnb-synthetic-retrieval"] = {
        f"jp/test-{ONLY}": table(("どこ?", "j1"), (None, "j2"), (None, "j3")),
        f"en/test-{ONLY}": table(("where", "e1"), (None, "e2"), (None, "e3"), (None, "e4")),
    }
    airbnb = "jinavdr/airbnb-synthetic-retrieval"
    result = evaluate("jinavdr/chartqa", f"{airbnb}/jp", f"{airbnb}/en")
    charts, japanese, english = result["tasks"]
    asked = [("why", {"17": 1}), ("how many", {"17": 1}), ("who", {"20": 1})]
    check(charts, named(*range(17, 22)), asked)
    check(japanese, named("j1", "j2", "j3"), [("どこ?", {"j1": 1})])
    assert (charts["counts"]["official"]["queries"], results.findings(charts)["empty-rows"]) == (
        996,
        3,
    )
    by_subset = (ndcg(charts) + (ndcg(japanese) + ndcg(english)) / 2) / 2
    assert ndcg(result["summary"]["3 of 96 tasks of jinavdr"]) == pytest.approx(by_subset)
    assert "jinavdr" not in result["summary"]


def test_a_beir_copy_stands_beside_the_original_under_mteb(hub, evaluate):
    rows = paired_rows(("same", "a"), ("same", "b"), (None, "c"))
    hub.repositories["jinaai/docvqa"] = {f"data/test-{ONLY}": parquet(rows)}
    copy = beir(corpus_of(0, 1, 2), queries_of("same"), [(0, 0, 1), (0, 1, 1)], folder="default/")
    hub.repositories["jinaai/docvqa_beir"] = copy
    protocols = ["--protocol", "standard", "--protocol", "mteb", "--protocol", "evie"]
    tasks = evaluate("jinavdr/docvqa", *protocols)["by_name"]
    assert {name: [s["protocol"] for s in t["results"]] for name, t in tasks.items()} == {
        "jinavdr/docvqa": ["standard", "evie"],
        "jinavdr@mteb/docvqa": ["mteb"],
    }
    check(tasks["jinavdr@mteb/docvqa"], named(0, 1, 2), [("same", {"0": 1, "1": 1})])


def test_miracl_vision(hub, evaluate):
    pages = {str(100 + n): f"i{n}" for n in range(6)}
    corpus = [{"_id": i, "text": "x", "title": "y", "image_id": key} for i, key in pages.items()]
    qrels = [(7, 101), (7, 104), (8, 105)]  # integers here, and strings everywhere else
    hub.repositories["nvidia/miracl-vision"] = {
        "de/corpus.parquet": parquet(corpus),
        "de/queries.parquet": parquet([{"_id": i, "text": "wer war das"} for i in "78"]),
        "de/qrels.parquet": parquet(
            [{"query-id": q, "corpus-id": p, "score": 1} for q, p in qrels]
        ),
        "de/images.parquet": parquet(corpus_of(*reversed(pages.values()), column="file_name")),
        "en/corpus.parquet": b"never fetched",
    }
    (task,) = evaluate("miracl-vision/de")["tasks"]
    check(task, pages, [("wer war das", {"101": 1, "104": 1}), ("wer war das", {"105": 1})])
    assert results.findings(task) == {"repeated-queries": 1}


def test_nayana(hub, evaluate):
    corpus = [row | {"doc-id": f"doc{row['corpus-id'] // 3}"} for row in corpus_of(*range(6))]
    qrels = [(0, 1, 2), (0, 2, 1), (1, 5, 2)]
    for name in ("MonoBench-en", "MonoBench-hi", "CrossBench-v3"):
        languages = ["pa", "kn"] if "Cross" in name else [name[-2:]] * 2
        queries = queries_of(f"{name} one", f"two {name}", language=languages, answer=["a", "b"])
        hub.repositories[f"Nayana-cognitivelab/NayanaIR-{name}"] = beir(corpus, queries, qrels)
    result = evaluate("nayana/mono/en", "nayana/mono/hi", "nayana/cross")
    for task, name in zip(result["tasks"][::2], ("MonoBench-en", "CrossBench-v3"), strict=True):
        check(
            task, named(*range(6)), [(f"{name} one", {"1": 2, "2": 1}), (f"two {name}", {"5": 2})]
        )
    assert list(result["summary"]) == ["2 of 22 tasks of nayana/mono"]
    assert list(result["tasks"][2]["results"][0]["facets"]["language"]) == ["kn", "pa"]


def test_vidoseek(hub, evaluate):
    def example(uid, pages, hops, source):
        meta = {"file_name": "v1.2.pdf", "reference_page": pages}
        meta |= {"source_type": source, "query_type": hops}
        return {"uid": uid, "query": f"about {uid}", "reference_answer": "x", "meta_info": meta}

    examples = [
        example("u1", [3], "single_hop", "table"),
        example("u2", [1, 2], "Multi-Hop", "new"),
    ]
    pdfs = {
        "pdf/v1.2.pdf": toy.pdf(1, 2, 3),
        "pdf/uncited.pdf": toy.pdf(4),
        "__MACOSX/._x.pdf": "x",
    }
    hub.repositories["autumncc/ViDoSeek"] = {
        "slidevqa_refined.json": json.dumps({"examples": examples}).encode(),
        "slidevqa_pdf_document.zip": builders.zipped(pdfs),
        "vidoseek_pdf_document.zip": b"never fetched",
    }
    (task,) = evaluate("vidoseek/slidevqa-refined")["tasks"]
    pages = {f"v1.2.pdf#page={n}": n for n in (1, 2, 3)} | {"uncited.pdf#page=1": 4}
    both = {"v1.2.pdf#page=1": 1, "v1.2.pdf#page=2": 1}
    check(task, pages, [("about u1", {"v1.2.pdf#page=3": 1}), ("about u2", both)])
    assert task["render"] == {"dpi": 200, "box": "media", "jpeg_quality": 75}
    assert list(task["results"][0]["facets"]["query_type"]) == ["Multi-Hop", "single_hop"]


def test_vidore_v1(hub, evaluate):
    rows = [("tax", "a"), ("tax", "b"), ("fee", "a"), (None, "c"), (None, "twin", "c"), (None, "d")]
    hub.repositories["vidore/tatdqa_test"] = {f"data/test-{ONLY}": parquet(paired_rows(*rows))}
    (task,) = evaluate("vidore-v1/tatdqa")["tasks"]
    pages = named(*"abcd") | {"twin": "c"}
    check(task, pages, [("tax", {"a": 1}), ("tax", {"b": 1}), ("fee", {"a": 1})])
    assert results.findings(task)["identical-pages"] == 1


def test_vidore_v2(hub, evaluate):
    languages = ["english", "french", "german", "spanish"]
    texts = ["growth", "croissance", "Wachstum", "crecimiento"]
    qrels = [(query, page, 2) for query in range(4) for page in (1, 3)]
    files = beir(corpus_of(*range(6)), queries_of(*texts, language=languages), qrels)
    hub.repositories["vidore/economics_reports_v2"] = files
    train = beir(corpus_of(0), queries_of("not for testing"), [(0, 0, 1)], split="train")
    test = beir(corpus_of(*range(5)), queries_of("scope 3"), [(0, 0, 1), (0, 4, 2)])
    hub.repositories["vidore/esg_reports_human_labeled_v2"] = train | test

    together, human = evaluate(
        "vidore-v2/economics_reports", "vidore-v2/esg_reports_human_labeled"
    )["tasks"]
    check(together, named(*range(6)), [(text, {"1": 2, "3": 2}) for text in texts])
    check(human, named(*range(5)), [("scope 3", {"0": 1, "4": 2})])
    assert not [path for path in hub.downloads if "train" in path]

    apart = evaluate("vidore-v2/economics_reports", "--protocol", "mteb")
    french = apart["by_name"]["vidore-v2@mteb/economics_reports/fr"]
    check(french, named(*range(6)), [("croissance", {"1": 2, "3": 2})])
    assert ndcg(apart["summary"]["vidore-v2@mteb/economics_reports"]) == pytest.approx(
        ndcg(together)
    )


def test_vidore_v3(hub, evaluate):
    languages = ["english", "french", "german", "italian", "portuguese", "spanish"]
    pages = named(*(f"corpus-test-{n}" for n in range(8)))
    grades = {"corpus-test-2": 1, "corpus-test-5": 2}
    qrels = [  # every language's file holds them all, and the ids are not in ranges
        {"query-id": f"query-test-{query}", "corpus-id": page, "score": grade}
        for query in range(12)
        for page, grade in grades.items()
    ]
    files = hub.repositories["vidore/vidore_v3_hr_mteb_format"] = {}
    for place, language in enumerate(languages):
        queries = [
            {"id": f"query-test-{n}", "text": f"{language} {n}", "language": language}
            for n in (place, place + 6)
        ]
        tables = {"corpus": corpus_of(*pages, column="id"), "queries": queries, "qrels": qrels}
        files |= {f"{language}-{role}/test-{ONLY}": parquet(t) for role, t in tables.items()}
    result = evaluate("vidore-v3/hr", "--protocol", "standard", "--protocol", "evie")
    german = result["by_name"]["vidore-v3/hr/de"]
    check(german, pages, [("german 2", grades), ("german 8", grades)])
    assert german["results"][1]["metrics"]["ndcg@10"] != ndcg(german)
    assert result["run"]["computed"]["encoding_pages"] == 8
    assert [path for path in hub.downloads if "corpus" in path] == [f"english-corpus/test-{ONLY}"]
    mean = np.mean([ndcg(task) for task in result["tasks"]])
    assert {name: ndcg(m) for name, m in result["summary"].items()} == {
        "vidore-v3/hr": pytest.approx(mean)
    }


def mteb_layout(pages, queries, qrels, prefix="", split="test", **more):
    """`pages` maps ids to texts. The files are named as MTEB's own upload names them."""
    tables = {
        "corpus": [{"id": i, "image": toy.cell(i), "text": text} for i, text in pages.items()],
        "queries": [{"id": i, "text": text} for i, text in queries.items()],
        "qrels": [{"query-id": q, "corpus-id": page, "score": 1} for q, page in qrels.items()],
    }
    return {f"{prefix}{name}/{split}-{ONLY}": parquet(t) for name, t in (tables | more).items()}


def card(**configs):
    """Each config maps its splits to a pattern."""
    listed = [
        {"config_name": name, "data_files": [{"split": s, "path": p} for s, p in splits.items()]}
        for name, splits in configs.items()
    ]
    return f"---\n{json.dumps({'configs': listed})}\n---\n".encode()


def best_pages(result, task=0):
    return [ranking["pages"][0] for ranking in results.lines(result, "rankings", task=task)]


TEXTS = {"p1": "barns are red", "p2": "ferries sail daily", "p3": "pumps need oil"}
ASKED = {"q1": "daily ferries", "q2": "oil for pumps"}
ANSWERS = {"q1": "p2", "q2": "p3"}
EXPECTED = [("daily ferries", {"p2": 1}), ("oil for pumps", {"p3": 1})]


@pytest.mark.parametrize(
    ("task", "repository", "prefix"),
    [
        ("vidore-v3.1/hr/en", "mteb/Vidore3HrOCRRetrieval", "english-"),
        ("sds-kopub", "mteb/SDSKoPubVDRT2ITRetrieval", ""),
    ],
)
def test_families_with_page_text(hub, evaluate, task, repository, prefix):
    hub.repositories[repository] = mteb_layout(TEXTS, ASKED, ANSWERS, prefix)
    check(evaluate(task)["tasks"][0], named(*TEXTS), EXPECTED)
    assert best_pages(ask("eval", task, "--encoder=bm25", "--text=provided")) == ["p2", "p3"]


def test_irpapers_has_its_text_in_transcriptions(hub, evaluate):
    texts = TEXTS | {"p1": None}
    corpus = [{"id": i, "image": toy.cell(i), "transcription": text} for i, text in texts.items()]
    files = mteb_layout({}, ASKED, ANSWERS, split="train", corpus=corpus)
    hub.repositories["mteb/IRPapersRetrieval"] = files
    check(evaluate("irpapers")["tasks"][0], named(*TEXTS), EXPECTED)
    assert best_pages(ask("eval", "irpapers", "--encoder=bm25", "--text=provided")) == ["p2", "p3"]


def test_kovidore_v2_may_keep_its_qrels_in_the_default_config(hub, evaluate):
    queries = [{"id": i, "text": text, "query_types": ["a", "b"]} for i, text in ASKED.items()]
    files = mteb_layout(TEXTS, {}, ANSWERS) | {f"queries/test-{ONLY}": parquet(queries)}
    files[f"data/test-{ONLY}"] = files.pop(f"qrels/test-{ONLY}")
    files["README.md"] = card(default={"test": "data/test-*"})
    hub.repositories["whybe-choi/kovidore-v2-hr-mteb"] = files
    check(evaluate("kovidore-v2/hr")["tasks"][0], named(*TEXTS), EXPECTED)


def test_real_mm_rag_asks_the_third_rephrasing(hub, evaluate):
    queries = queries_of("as on the page", rephrase_level_1=["near"], rephrase_level_3=["far off"])
    files = beir(corpus_of(0, 1, 2), queries, [(0, 2, 1)])
    hub.repositories["ibm-research/REAL-MM-RAG_FinSlides_BEIR"] = files
    check(evaluate("real-mm-rag/finslides")["tasks"][0], named(0, 1, 2), [("far off", {"2": 1})])


def test_mmdocir_ranks_each_query_among_its_own_candidates(hub, evaluate):
    pages = TEXTS | {"p4": "ferries sail daily, as daily ferries do", "p5": "other"}
    listed = {"q1": ["p1", "p2", "gone"], "q2": ["p1", "p4"]}
    top_ranked = [{"query-id": query, "corpus-ids": ids} for query, ids in listed.items()]
    asked = ASKED | {"q3": "red barns"}
    files = mteb_layout(
        pages, asked, ANSWERS | {"q3": "p1"}, "laws-", "train", top_ranked=top_ranked
    )
    hub.repositories["mteb/MMDocIRT2ITRetrieval"] = files
    competing = {"q1": {"p1", "p2"}, "q2": {"p1", "p4"}, "q3": set(pages)}

    result = evaluate("mmdocir/laws")
    scores = {q: {page: toy.score(asked[q], page) for page in competing[q]} for q in asked}
    qrels = {"q1": {"p2": 1}, "q2": {"p3": 1}, "q3": {"p1": 1}}
    assert result["tasks"][0]["results"][0]["metrics"] == results.expected_metrics(scores, qrels)
    assert results.findings(result["tasks"][0]) == {
        "own-candidates": 2,
        "no-candidates": 1,
        "unknown-candidates": 1,
        "relevant-not-candidate": 1,
    }
    run("verify", result["path"], "--depth=scores")
    builders.write(".", {"run.json": json.dumps({q: dict.fromkeys(pages, 1) for q in asked})})
    for other in (
        ["eval", "--encoder=bm25", "--set=pages.terms=mteb"],
        ["score", "--run=run.json"],
    ):
        made = ask(*other, "mmdocir/laws")
        assert {r["query"]: set(r["pages"]) for r in results.lines(made, "rankings")} == competing


def test_mmlongbench_doc_finishes_though_the_hub_serves_another_pdf(hub, monkeypatch, new_home):
    repository = "yubo2333/MMLongBench-Doc"
    real = defects.known()[repository]
    phone, deck = real.overwritten
    pdfs = {phone: toy.pdf("phone"), "NYU.pdf": toy.pdf("nyu"), "own.pdf": toy.pdf("own")}
    pdfs |= dict.fromkeys([deck, "digital.pdf"], toy.pdf("slides"))
    rows = [{"doc_id": name, "question": f"in {name}", "evidence_pages": "[1]"} for name in pdfs]
    files = {f"documents/{name}": data for name, data in pdfs.items()}
    hub.repositories[repository] = files | {f"data/train-{ONLY}": parquet(rows)}
    (path,) = real.served
    hub.swapped[path] = pdfs["NYU.pdf"]
    # The catalog's hashes are of the real files, so the stand-ins' take their place.
    spec = search.choose("mmlongbench-doc/1091").tasks[0]
    monkeypatch.delitem(spec.sha256, f"data/train-{ONLY}")
    assert "--update" not in run("fetch", spec.name, code=1).err
    monkeypatch.setitem(real.served, path, hashlib.sha256(pdfs["NYU.pdf"]).hexdigest())

    def found():
        (task,) = ask("fetch", spec.name)["tasks"]
        return {one["kind"]: one["examples"] for one in task["findings"]}

    first = found()
    assert first["wrong-evidence"] == [
        f"query 0: {phone} has the bytes of NYU.pdf",
        f"query 3: {deck} has the bytes of digital.pdf",
    ]
    assert [example[:7] for example in first["twin-evidence"]] == ["query 1", "query 4"]
    new_home("by-the-lockfile")
    assert found() == first
    new_home("once-the-hub-is-mended")
    hub.swapped.clear()
    run("fetch", spec.name, "--update")
    assert len(found()["wrong-evidence"]) == 1


def test_a_hub_data_set_needs_no_entry(hub, new_home):
    def lines(rows):
        return "".join(f"{json.dumps(row)}\n" for row in rows).encode()

    hub.repositories["acme/facts"] = {  # as mteb/scifact is laid out
        "README.md": card(
            default={"train": "qrels/train.jsonl", "test": "qrels/test.jsonl"},
            corpus={"corpus": "corpus.jsonl"},
            queries={"queries": "queries.jsonl"},
        ),
        "corpus.jsonl": lines({"_id": i, "title": "", "text": t} for i, t in TEXTS.items()),
        "queries.jsonl": lines({"_id": i, "text": text} for i, text in ASKED.items()),
        "qrels/test.jsonl": lines([{"query-id": "q2", "corpus-id": "p3", "score": "1"}]),
        "qrels/train.jsonl": b"never fetched",
    }
    assert "fetch hub:acme/facts" in run("list", "hub:acme/facts", code=3).err
    run("eval", "hub:acme/facts", "--encoder=bm25", "--dry-run")
    result = ask("eval", "hub:acme/facts", "--encoder=bm25")
    assert (result["tasks"][0]["name"], best_pages(result)) == ("hub:acme/facts", ["p3"])
    assert result["tasks"][0]["spec"]["source"]["revision"] == HEAD
    run("verify", result["path"], "--depth=scores")
    assert "another revision" in run("fetch", f"hub:acme/facts@{'cd' * 20}", code=2).err

    run("pack", "hub:acme/facts", "--out", "facts.bundle")
    new_home()
    shutil.rmtree("lockfiles")
    run("unpack", "facts.bundle")
    experiment = 'version = 1\nbenchmarks = ["hub:acme/facts"]\n[systems.a]\nencoder = "bm25"'
    builders.write(".", {"experiment.toml": experiment})
    assert result["result_id"] in run("run", "experiment.toml", "--offline", "--json").out


def test_a_hub_data_sets_subsets_are_its_tasks(hub, evaluate):
    top_ranked = [{"query-id": query, "corpus-ids": ["p2", "p3"]} for query in ASKED]
    files = mteb_layout(TEXTS, ASKED, ANSWERS, "en-", "dev")
    files |= mteb_layout(TEXTS, ASKED, ANSWERS, "de-", "dev", top_ranked=top_ranked)
    hub.repositories |= {"acme/two": files, "acme/other": {"data/test-0.parquet": b""}}
    check(evaluate("hub:acme/two/en")["tasks"][0], named(*TEXTS), EXPECTED)
    assert not [path for path in hub.downloads if path.startswith("de-")]
    both = evaluate("hub:acme/two")
    assert results.findings(both["by_name"]["hub:acme/two/de"]) == {"own-candidates": 2}
    assert list(both["summary"]) == ["hub:acme/two"]
    assert "Did you mean" in run("fetch", "hub:acme/two/dee", code=2).err
    assert "has no config corpus" in run("fetch", "hub:acme/other", code=2).err
    assert "Write hub:ORG/NAME" in run("fetch", "hub:acme", code=2).err
