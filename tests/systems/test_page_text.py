"""Where a page's text comes from, and what becomes of it: forgeries, bundles, gc and exports."""

import gzip
import io
import json
import os
from pathlib import Path

import numpy as np
import pymupdf
import pytest
from PIL import Image

import vdrfreeze
from support import builders, lies, texts, toy
from support.command import ask, run
from support.ocr import use_ocr
from support.results import Forger, findings, lines, metrics
from vdrfreeze.content.text.stage import TextStage
from vdrfreeze.formats.page_text import PageText

PAGES = {f"p{key}": texts.text_of(key) for key in range(8)}
QUERIES = {"q0": "red barn", "q1": "blue sky", "q2": "green hill"}
SCANS = [f"filler{n} " * 40 + word for n, word in enumerate(["harbour", "pump", "library"] * 4)]


def text_record(result):
    return result["tasks"][0]["results"][0]["text"]


def blob(result):
    digest = text_record(result)["sha256"]
    return Path(os.environ["VDRFREEZE_HOME"], "store", "blobs", digest[:2], digest)


def stored(result):
    return [json.loads(line) for line in blob(result).read_text().splitlines()[1:]]


def bm25(bench, *flags):
    return ask("eval", bench, "--encoder=bm25", *flags)


def failure(result, depth, *flags):
    """Demand that the levels above `depth` pass and that it fails. Returns what it said."""
    verdict = ask("verify", result["path"], "--depth", depth, *flags, code=1)["results"][0]
    (failed,) = [level for level in verdict["levels"] if level["status"] == "failed"]
    assert failed["depth"] == depth
    return " ".join(failed["problems"])


def scans():
    files = {f"s{key}.png": toy.png(key) for key in range(len(SCANS))}
    questions = "query,document,pages\nharbour fees rose,s0.png,1\npump valve,s1.png,1\n"
    return builders.write("scans", files | {"questions.csv": questions})


def test_a_gzipped_corpus_of_text_joins_its_titles_and_counts_empty_pages():
    bench = texts.beir(PAGES, QUERIES)
    rows = [
        {"_id": "p0", "title": "Red", "text": "barn"},
        {"_id": "p1", "title": None, "text": None, "markdown": "# blue"},
        {"_id": "p2", "title": "", "text": " "},
    ]
    (bench / "corpus.jsonl").unlink()
    builders.write(bench, {"corpus.jsonl.gz": gzip.compress(texts.jsonl(rows).encode())})
    result = bm25(bench)
    assert [page["text"] for page in stored(result)] == ["Red\nbarn", "# blue", ""]
    assert text_record(result)["pages"] == {"none": 1, "provided": 2}
    assert findings(result["tasks"][0])["pages-without-text"] == 1
    assert ask("verify", result["path"], "--depth=encoder")["ok"]


def test_paired_rows_give_their_text_description():
    rows = builders.paired_rows(("red barn", "a"), ("blue sky", "b"))
    described = [row | {"text_description": f"a {row['query']}"} for row in rows]
    result = bm25(builders.write("bench", {"test.parquet": builders.parquet(described)}))
    assert [page["text"] for page in stored(result)] == ["a red barn", "a blue sky"]
    assert metrics(result)["ndcg@10"] == 1


def test_auto_reads_by_ocr_only_what_has_no_layer_and_only_once(monkeypatch):
    use_ocr(monkeypatch, ["green hill"])
    questions = "query,document,pages\nred barn,a.pdf,1\ngreen hill,b.png,1\n"
    files = {"a.pdf": builders.text_pdf("red barn", "blue sky"), "b.png": toy.png(0)}
    bench = builders.write("bench", files | {"questions.csv": questions})
    encoders = ["--encoder=bm25", "--encoder", lies.write_package(), "--text=auto", "--index=full"]
    first, second = ask("eval", bench, *encoders)["results"]
    assert text_record(first) == text_record(second)
    assert text_record(first)["pages"] == {"layer": 2, "ocr": 1}
    assert metrics(first)["ndcg@10"] == 1
    made = [
        [result["run"]["computed"].get(stage, 0) for result in (first, second)]
        for stage in ("reading_text_layers", "reading_by_ocr")
    ]
    assert made == [[2, 0], [1, 0]]
    x, y, *_ = stored(first)[0]["positions"]  # "red" starts at (10, 50) on a page of 200 x 100
    assert 500 < x < 1500 and 4000 < y < 5000
    assert ask("verify", second["path"], "--depth=encoder")["ok"]

    layer = bm25(bench, "--text=layer")
    assert text_record(layer)["pages"] == {"layer": 2, "none": 1}
    assert layer["result_id"] != first["result_id"]
    assert "gives no text" in run("eval", bench, "--encoder=bm25", "--text=provided", code=2).err
    assert "--text ocr" in run("eval", bench, "--encoder=bm25", "--degrade=skew", code=2).err


def test_an_encoder_of_words_names_its_text_and_a_visual_one_never_does(encoder):
    bench = builders.write("bench", lies.benchmark_files(pages=3, queries=3))
    plain = ask("eval", bench, "--encoder", lies.write_package())
    assert plain["encoder"]["kind"] == "text-package"
    assert text_record(plain)["mode"] == "auto"
    visual = ask("eval", bench, "--encoder", encoder)
    assert (
        ask("eval", bench, "--encoder", encoder, "--text=ocr")["result_id"] == visual["result_id"]
    )


@pytest.mark.slow
def test_ocr_reads_a_page_whichever_way_it_lies():
    with pymupdf.open() as document:
        page = document.new_page(width=260, height=200)
        page.insert_text((20, 40), "Harbour fees rose\nPump valve torque", fontsize=20)
        upright = Image.open(io.BytesIO(page.get_pixmap(dpi=100).tobytes()))
    files = {"questions.csv": "query,document,pages\nharbour,0.png,1\n"}
    for turns in range(4):
        upright.rotate(90 * turns, expand=True).save(png := io.BytesIO(), "PNG")
        files[f"{turns}.png"] = png.getvalue()
    pages = stored(bm25(builders.write("bench", files)))
    assert [page["text"] for page in pages] == ["Harbour fees rose Pump valve torque"] * 4
    corners = [tuple(value > 5000 for value in page["positions"][:2]) for page in pages]
    assert corners == [(False, False), (False, True), (True, True), (True, False)]


def test_a_forged_ranking_fails_at_scores(key):
    result = bm25(texts.beir(PAGES, QUERIES), "--key", key)
    forger = Forger(result["path"], key)

    def lift_the_last(rankings):
        rankings[0]["pages"].insert(0, rankings[0]["pages"].pop())
        rankings[0]["scores"] = list(range(len(rankings[0]["pages"]), 0, -1))

    forger.rewrite("rankings", lift_the_last)
    forger.mend_metrics()
    forger.sign()
    assert "q0's ranking" in failure(result, "scores", "--key", f"{key}.pub")


@pytest.mark.parametrize("field", ["bytes", "pages"])
def test_a_false_size_or_count_fails_at_scores(key, field):
    result = bm25(texts.beir(PAGES, QUERIES), "--key", key)
    forger = Forger(result["path"], key)
    score = forger.claims["tasks"][0]["results"][0]
    if field == "bytes":
        score |= {"bytes": 8, "bytes_per_page": 1.0}
    else:
        score["text"]["pages"] = {"layer": len(PAGES)}
    forger.sign()
    assert field in failure(result, "scores", "--key", f"{key}.pub")


@pytest.mark.parametrize("system", ["bm25", "dense"])
@pytest.mark.parametrize("source", ["provided", "layer", "ocr"])
def test_forged_text_fails_at_encoder_whatever_source_it_claims(monkeypatch, system, source):
    honest = TextStage.without_ocr

    def stuffed(self, task):
        for row, text in honest(self, task):
            yield row, text if row else PageText(source=source, text="red barn")

    name = texts.write_dense_package(Path("dense")) if system == "dense" else system
    with monkeypatch.context() as patch:
        patch.setattr(TextStage, "without_ocr", stuffed)
        result = ask("eval", texts.beir(PAGES, QUERIES), "--encoder", name)
    assert "page p0 has other text" in failure(result, "encoder")


@pytest.mark.parametrize(
    ("forged", "said"),
    [("harbour", "not what OCR reads"), (f"{SCANS[0]} fees rose", "favour query")],
)
def test_forged_ocr_fails_at_encoder(monkeypatch, forged, said):
    use_ocr(monkeypatch, [forged, *SCANS[1:]])
    result = bm25(scans())
    use_ocr(monkeypatch, SCANS)
    assert said in failure(result, "encoder")


def test_a_misread_word_passes_and_bm25_reads_every_page(monkeypatch):
    use_ocr(monkeypatch, SCANS)
    result = bm25(scans())
    use_ocr(monkeypatch, [SCANS[0].replace("filler0", "fi11er0", 1), *SCANS[1:]])
    whole = vdrfreeze.verify(result["path"], depth="encoder", sample="all")["sample"]
    assert (whole["exact"], whole["encoded"]) == (len(SCANS) - 1, len(SCANS))
    assert whole["tasks"][0]["max_inflation"] == 0
    (part,) = vdrfreeze.verify(result["path"], depth="encoder", sample=1)["sample"]["tasks"]
    assert part["pages"] == [len(SCANS)] * 2


def test_text_survives_gc_and_a_bundle_and_passes_a_strict_policy(key, new_home):
    dense = texts.write_dense_package(Path("dense"))
    flags = ["--encoder", dense, "--fuse=rrf", "--key", key, "--out=out"]
    results = bm25(texts.beir(PAGES, QUERIES), *flags)["results"]
    run("store", "gc")
    assert blob(results[0]).exists()
    run("pack", results[2]["path"], "--vectors", "--out=all.vdr")
    run("pack", results[0]["path"], "--no-data", "--out=bare.vdr")

    new_home()
    (bare,) = ask("unpack", "bare.vdr", "--into=bare")["results"]
    assert not blob(results[0]).exists()
    run("verify", bare, "--key", f"{key}.pub", "--depth=scores", code=3)
    run("verify", bare, "--key", f"{key}.pub", "--depth=encoder", "--from=bench")
    assert not blob(results[0]).exists()
    (fusion,) = ask("unpack", "all.vdr", "--into=there")["results"]
    Path("policy.toml").write_text('depth = "encoder"\nallow_unpinned = true\n')
    for path in (fusion, bare, results[1]["path"]):
        run("verify", path, "--key", f"{key}.pub", "--policy=policy.toml")


def test_windows_are_vectors_and_the_best_one_counts():
    pages = {"p0": "x" * 254 + "red barn", "p1": "red born", "p2": "z"}
    dense = texts.write_dense_package(Path("dense"))
    command = ["eval", texts.beir(pages, {"q": "red barn"}), "--encoder", dense]
    result = ask(*command)
    (score,) = result["tasks"][0]["results"]
    assert (score["index"], score["vectors"]) == ("full", 4)
    assert lines(result, "rankings")[0]["pages"][:2] == ["p0", "p1"]
    assert lines(ask(*command, "--set", "pages.windows=1"), "rankings")[0]["pages"][0] == "p1"


def test_show_gives_a_single_vector_for_each_page_no_hac_row(encoder):
    run("eval", builders.documents(), "--encoder", encoder, "--out=out")
    assert [row["index"] for row in ask("show", "out")["rows"]] == ["full"]


def test_an_object_gets_the_ids_and_texts_that_it_asks_for():
    class Recorder(texts.TextObject):
        page_inputs = ("texts", "ids")

        def encode_pages(self, words, ids):
            seen.update(zip(ids, words, strict=True))
            return super().encode_pages(words)

    seen = {}
    bench = texts.beir(PAGES | {"copy": PAGES["p0"]}, QUERIES)
    vdrfreeze.evaluate(bench, Recorder(), text="provided", progress=False)
    assert seen.items() >= (PAGES | {"copy": PAGES["p0"]}).items()
    Recorder.page_inputs = ("ids",)
    with pytest.raises(vdrfreeze.BadInput, match="page_inputs"):
        vdrfreeze.evaluate(bench, Recorder(), progress=False)
    with pytest.raises(vdrfreeze.BadInput, match="--text takes provided"):
        vdrfreeze.evaluate(bench, "bm25", text="layers", progress=False)


def test_the_keywords_do_what_the_flags_do():
    _, bench, _, folder = builders.with_vectors(
        {"a": np.eye(2)[:1], "b": np.eye(2)[1:]}, {"q": np.eye(2)[:1]}, {"q": {"a": 1}}
    )
    by_flags = ask("eval", bench, "--embeddings", folder, "--variant=dedup")
    by_keywords = vdrfreeze.evaluate(bench, embeddings=folder, variants="dedup", progress=False)
    assert by_keywords["result_id"] == by_flags["result_id"]


def test_an_exported_corpus_is_a_benchmark_with_the_same_ids_and_scores():
    result = bm25("demo", "--text=layer")
    assert "text of the pages" in run("export", result["path"], "--format=corpus", "--out=c").err
    again = bm25("c")
    assert lines(again, "rankings") == lines(result, "rankings")
    assert metrics(again) == metrics(result)
