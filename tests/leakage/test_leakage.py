import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pymupdf
import pytest
from PIL import Image

import vdrfreeze
from support import builders, toy
from support.command import ask, run
from support.copies import COPIES, saved
from support.results import Forger, counts, expected_metrics, lines, metrics
from vdrfreeze.content.page_job import RenderRequest
from vdrfreeze.leakage import scan
from vdrfreeze.leakage.matching import Matcher
from vdrfreeze.pages.worker import PdfWorker
from vdrfreeze.workspace.store import cache

DEMO = builders.DEMO / "documents"
ASKED = "How many passengers did the ferries carry in 2024?"


def page(name, number):
    return pymupdf.open(DEMO / name)[number - 1].get_pixmap(dpi=144).pil_image()


@pytest.fixture
def train():
    """One row of each kind, between clean ones."""
    rows = [
        ("Is this clean?", "x0.png", toy.png(0)),
        ("how many  PASSENGERS did the ferries carry in ２０２４", "x1.png", toy.png(1)),
        ("Please: which boat was taken out of service after hitting a pier?", "x2.png", toy.png(2)),
        (ASKED.replace("2024", "2019"), "x3.png", toy.png(3)),
        ("Another", "x4.png", saved(page("pump-manual.pdf", 2))),
        ("<script>", "x5.png", saved(COPIES["turned"](page("library-board.pdf", 2)))),
        (None, "scans/Pump-Manual.PDF", toy.png(6)),
        ("Blank", "x7.png", saved(Image.new("RGB", (90, 90), "white"))),
    ]
    records = [{"query": q, "image_filename": n, "image": {"bytes": b}} for q, n, b in rows]
    return builders.write(
        "train",
        {"a.parquet": builders.parquet(records[:3]), "b.parquet": builders.parquet(records[3:])},
    )


def found(audit):
    return [(m["train_row"], m["kind"], m["status"], m["test_id"]) for m in audit["matches"]]


def test_each_kind_is_reported_apart(train):
    audit = ask("leakage", "scan", "demo", "--train", train, code=1)
    assert found(audit) == [
        (1, "query", "leak", "0"),
        (2, "query-near", "leak", "7"),
        (3, "query-near", "candidate", "0"),
        (4, "page", "leak", "pump-manual.pdf#page=2"),
        (5, "page-near", "leak", "library-board.pdf#page=2"),
        (6, "id", "hint", "pump-manual.pdf"),
    ]
    assert audit["counts"]["leak"] == {"matches": 4, "train_rows": 4, "test_queries": 4}
    assert audit["tasks"][0]["leaked_queries"] == ["0", "10", "16", "7"]
    assert audit["training"]["blank_pages"] == 1
    assert Path(audit["pairs"]).read_text().count("<img") == 4
    assert not any(b"ferries carry" in path.read_bytes() for path in Path(audit["path"]).iterdir())
    run("verify", audit["path"])
    assert ASKED in run("leakage", "scan", "demo", "--train", train, code=1).out


def test_a_name_alone_is_no_leak_and_what_was_not_read_is_not_clean():
    builders.write(
        ".", {"t.jsonl": '{"question": "Why?", "doc_id": "ferries-2023.pdf", "id": 3}\n'}
    )
    assert found(ask("leakage", "scan", "demo", "--train", "t.jsonl")) == [
        (0, "id", "hint", "ferries-2023.pdf")
    ]
    builders.write(
        "t", {"t.jsonl": '{"image": "gone.png"}', "cut.png": toy.png(1)[:30], "more.tar": "x"}
    )
    assert len(ask("leakage", "scan", "demo", "--train", "t", code=3)["training"]["unread"]) == 3
    builders.write(".", {"odd.jsonl": '{"label": "cat"}', "bad.jsonl": '{"query": "a"}\n{"query'})
    assert (
        "no rows"
        in run(
            "leakage", "scan", "demo", "--train", builders.write("e", {"t.jsonl": ""}), code=2
        ).err
    )
    assert "found label" in run("leakage", "scan", "demo", "--train", "odd.jsonl", code=2).err
    assert "line 2" in run("leakage", "scan", "demo", "--train", "bad.jsonl", code=2).err


def test_a_page_that_answers_nothing_is_said_to_be_so(encoder):
    builders.documents(questions="query,document,pages\nred barn,a.pdf,1")
    builders.write("train", {"copy.pdf": toy.pdf("c1", "b2")})
    (match,) = ask("leakage", "scan", "bench", "--train", "train", code=1)["matches"]
    assert (match["train_row"], match["evidence"], match["queries"]) == (1, False, [])
    run("leakage", "scan", "bench", "--train", "train", "--evidence-only")


def test_a_hub_set_is_scanned_by_its_training_split(hub):
    hub.repositories["acme/pairs"] = {
        "data/train-00000-of-00001.parquet": builders.parquet(
            [{"query": "Fine"}, {"query": ASKED}]
        ),
        "data/test-00000-of-00001.parquet": builders.parquet([{"query": ASKED}]),
    }
    audit = ask("leakage", "scan", "demo", "--train", "acme/pairs", code=1)
    assert (found(audit), audit["source"]["revision"]) == ([(1, "query", "leak", "0")], "ab" * 20)
    assert (
        ask("leakage", "filter", "demo", "--train", "acme/pairs", "--out", "c")["filtered"]["kept"]
        == 1
    )


@pytest.mark.parametrize(
    ("against", "options", "kept"),
    [
        ("demo", [], [0, 3, 6, 7]),
        ("demo", ["--candidates"], [0, 6, 7]),
        ("list.json", [], [0, 2, 3, 5, 6, 7]),
        ("list.json", ["--candidates"], [0, 6, 7]),
    ],
)
def test_a_filter_removes_the_leaks_and_candidates_only_when_told(train, against, options, kept):
    run("leakage", "blocklist", "demo", "--out", "list.json")
    before = pq.read_table(train)
    record = ask("leakage", "filter", against, "--train", train, "--out", "clean", *options)
    assert pq.read_table("clean").equals(before.take(kept))
    assert pq.read_table(train).equals(before)
    assert (record["filtered"]["removed"], record["filtered"]["kept"]) == (8 - len(kept), len(kept))
    run("verify", record["path"])
    run("leakage", "scan", against, "--train", "clean")
    assert (
        "exists"
        in run("leakage", "filter", against, "--train", train, "--out", "clean", code=2).err
    )


def test_a_filter_copies_lines_images_and_pdfs():
    rows = [{"query": "Fine", "image": "i/a.png"}, {"query": "Leak", "images": ["i/b.png"]}]
    with pymupdf.open(stream=toy.pdf("c1")) as mixed:
        mixed.insert_pdf(
            pymupdf.open(DEMO / "ferries-2024.pdf"), from_page=0, to_page=0, start_at=0
        )
        files = {
            "i/a.png": toy.png(1),
            "i/b.png": saved(page("ferries-2023.pdf", 1)),
            "m.pdf": mixed.tobytes(),
        }
    builders.write("train", files | {"t.jsonl": "".join(f"{json.dumps(row)}\n" for row in rows)})
    record = ask("leakage", "filter", "demo", "--train", "train", "--out", "clean")
    assert (record["training"]["rows"], record["filtered"]["removed"]) == (4, 2)
    assert {str(path) for path in Path("clean").rglob("*.*")} == {
        "clean/i/a.png",
        "clean/m.pdf",
        "clean/t.jsonl",
    }
    assert Path("clean/t.jsonl").read_text() == f"{json.dumps(rows[0])}\n"
    assert [bool(p.get_drawings()) for p in pymupdf.open("clean/m.pdf")] == [False, True]
    run("leakage", "filter", "demo", "--train", "train/t.jsonl", "--out", "one/t2.jsonl")
    assert {str(path) for path in Path("one").rglob("*.*")} == {"one/i/a.png", "one/t2.jsonl"}
    run("leakage", "filter", "demo", "--train", "train", "--out", "train/clean", code=2)


def test_a_blocklist_has_no_content_and_serves_python():
    run("leakage", "blocklist", "demo", "--out", "list.json")
    assert "passengers" not in Path("list.json").read_text()
    blocked = vdrfreeze.Blocklist("list.json")
    assert blocked.check("Is this clean?", toy.png(0)) == []
    matches = blocked.check(ASKED.upper(), page("pump-manual.pdf", 2))
    assert [m["kind"] for m in matches if m["status"] == "leak"] == ["query", "page"]


def test_fingerprints_follow_a_new_revision_of_the_rendering(new_home, monkeypatch):
    def perceptual_hashes():
        run("leakage", "blocklist", builders.documents(), "--out", "list.json")
        (task,) = json.loads(Path("list.json").read_text())["tasks"]
        return [page["look"] for page in task["pages"]]

    before = perceptual_hashes()
    monkeypatch.setitem(cache.REVISIONS, "draw", cache.REVISIONS["draw"] + 1)
    monkeypatch.setattr(RenderRequest, "apply_degradation", lambda _, image: image.rotate(90))
    monkeypatch.setattr(
        PdfWorker, "call", lambda _, seconds, function: function()
    )  # in this process
    after = perceptual_hashes()
    assert after != before
    new_home()
    assert perceptual_hashes() == after


def test_an_audit_of_unreadable_images_has_the_id_that_the_first_release_gave():
    """The id covers the wording of `unread`."""
    table = '{"image": "gone.png"}\n{"image": "data:image/png;base64,AAAA"}\n'
    builders.write("train", {"t.jsonl": table, "text.png": "no image", "more.tar": "x"})
    bench = builders.SAMPLES / "1" / "imported"
    audit = ask("leakage", "scan", bench, "--train", "train", code=3)
    assert len(audit["training"]["unread"]) == 4
    released = "sha256:268697de006d21c8faa1924e96b999a265c83feac41a1a1106ad7030044c0191"
    assert audit["result_id"] == released


def test_an_interrupted_scan_resumes(train, monkeypatch, new_home):
    def stopping(self, text, work=Matcher.match_query):
        if text == "Another":
            raise OSError("stop")
        return work(self, text)

    command = ["leakage", "scan", "demo", "--train", train, "--threads", 1]
    monkeypatch.setattr(scan, "PAGES_PER_BATCH", 2)
    with monkeypatch.context() as patch:
        patch.setattr(Matcher, "match_query", stopping)
        run(*command, code=3)
    resumed = ask(*command, code=1)
    assert resumed["run"]["computed"]["scanning"] == 4
    new_home()
    assert ask(*command[:-1], 3, code=1)["result_id"] == resumed["result_id"]


def test_the_score_without_leaks_stands_beside_the_original_and_the_gate_demands_none(encoder, key):
    builders.documents()
    builders.write(".", {"dirty.csv": "Question\nBlue sky!\n", "clean.csv": "Question\nGrey sea\n"})
    for name, code in (("dirty", 1), ("clean", 0)):
        run(
            "leakage",
            "scan",
            "bench",
            "--train",
            f"{name}.csv",
            "--out",
            name,
            "--key",
            key,
            code=code,
        )
    result = ask("eval", "bench", "--encoder", encoder, "--leakage", "dirty", "--key", key)
    assert [(t["name"], counts(t)) for t in result["tasks"]] == [
        ("bench", (3, 5, 4)),
        ("bench+unleaked", (2, 5, 2)),
    ]
    assert [line["query"] for line in lines(result, "rankings", task=1)] == ["0", "2"]
    run("verify", result["path"], "--key", "key.pub", "--depth", "encoder")
    assert (
        "not of demo" in run("eval", "demo", "--encoder", encoder, "--leakage", "dirty", code=2).err
    )

    def gate(audit, code):
        common = 'keys = ["key.pub"]\nallow_unpinned = true\nleakage_audits = ["dirty"]'
        Path("policy.toml").write_text(f'{common}\nclean_audits = ["{audit}"]')
        return run("verify", result["path"], "--policy", "policy.toml", code=code).out

    gate("clean", 0)
    assert "1 of the training rows leaked" in gate("dirty", 1)
    run("leakage", "scan", "demo", "--train", "clean.csv", "--out", "other", "--key", key)
    assert "does not cover" in gate("other", 1)
    forger = Forger("dirty", key)
    forger.claims["counts"]["leak"]["train_rows"] = 0
    forger.sign(mend_id=False)
    assert "does not follow" in gate("dirty", 1)


def test_each_result_says_how_many_models_the_store_has_tried(encoder, tmp_path):
    command = ["eval", builders.documents(), "--encoder"]
    first = ask(*command, encoder)
    assert first["run"]["history"] == {"bench": {"encoders": 1, "settings": 2}}
    assert (
        "2 encoders"
        in run(*command, toy.write_package(tmp_path / "b", prefix="Q: "), "--index=mean").out
    )
    run("store", "gc")
    again = ask(*command, encoder)
    assert (again["run"]["history"]["bench"], again["result_id"]) == (
        {"encoders": 2, "settings": 3},
        first["result_id"],
    )


def test_verdicts_count_as_relevant_ignored_and_irrelevant(encoder):
    questions = "id,query,document,pages\n-q,red barn,a.pdf,1\n"
    command = [
        "eval",
        builders.documents(questions=questions),
        "--encoder",
        encoder,
        "--index=full",
    ]
    result = ask(*command)
    run("export", result["path"], "--format", "unjudged", "--out", "review")
    rows = list(csv.DictReader(Path("review/unjudged.csv").read_text("utf-8-sig").splitlines()))
    (ranking,) = lines(result, "rankings")
    assert [row["corpus-id"] for row in rows] == [
        p for p in ranking["pages"] if p != "a.pdf#page=1"
    ]
    assert all(Image.open(Path("review", row["image"])).size == (288, 288) for row in rows)
    for row, verdict in zip(rows, ["Partial", "no evidence", "FULL", ""], strict=True):
        row["verdict"] = verdict
    with Path("review/unjudged.csv").open("w") as file:
        (writer := csv.DictWriter(file, rows[0])).writeheader()
        writer.writerows(rows)
    run("export", result["path"], "--format", "unjudged", "--out", "review", code=2)

    command += ["--verdicts", "review/unjudged.csv"]
    assert "--judge" in run(*command, code=2).err
    judged = ask(*command, "--judge", "a model")
    scores = dict(zip(ranking["pages"], ranking["scores"], strict=True))
    del scores[rows[0]["corpus-id"]]
    qrels = {"q": {"a.pdf#page=1": 1, rows[2]["corpus-id"]: 1}}
    assert metrics(judged, task=1) == expected_metrics({"q": scores}, qrels)
    assert metrics(judged) == metrics(result)
    assert judged["tasks"][1]["change"]["judges"] == ["a model"]
    run("verify", judged["path"], "--depth", "encoder")
