"""A marker is planted in every input, and nothing that is signed or pinned has it."""

import base64
import functools
import http.server
import json
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from support import builders, lies, results, texts, toy
from support.command import ask, run
from vdrfreeze import private

MARKER = "zqmarker7x"
PAGES = {"d1": f"red barn {MARKER}", "d2": "blue sky", "d3": "green hill"}
QUERIES = {"q1": f"which barn is {MARKER}?", "q2": MARKER}


def published():
    """The text of every file that is signed or pinned, by its path."""
    folders = (Path(name) for name in ("manifests", "lockfiles", "out"))
    found = {}
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        found[str(path)] = path.read_text()
        if path.name == "manifest.dsse.json":
            found[str(path)] += base64.b64decode(json.loads(path.read_text())["payload"]).decode()
    assert found
    return found


def assert_no_leak(*also):
    for path, content in published().items():
        for secret in (MARKER, str(Path.cwd()), *also):
            place = content.lower().find(secret.lower())
            assert place < 0, f"{path}: {content[max(0, place - 80) : place + 80]}"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home with the marker in its name, beside the working folder."""
    folder = tmp_path / f"home of {MARKER}"
    folder.mkdir()
    (tmp_path / "work").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.chdir(tmp_path / "work")
    return folder


@pytest.fixture
def site(tmp_path):
    """A web server on loopback that wants the marker for a password."""
    wanted = f"Basic {base64.b64encode(f'ann:{MARKER}'.encode()).decode()}"

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] == wanted:
                super().do_GET()
            else:
                self.send_error(401)

        def log_message(self, *_):
            pass

    folder = texts.beir(PAGES, QUERIES, folder=tmp_path / "site")
    handler = functools.partial(Handler, directory=str(folder))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_no_path_of_any_flag_is_signed_or_pinned(home):
    cited = (
        f"query,document,pages\nw1 {MARKER},C:\\Users\\{MARKER}\\x\\a.pdf,1\nw2,{home}/y/a.pdf,2\n"
    )
    files = {"a.pdf": builders.text_pdf(f"w1 {MARKER}", "w2"), "questions.csv": cited}
    bench = builders.write(home / "docs", files)
    model = lies.write_package(home / "words")
    key = ask("keygen", home / "key")["private_key"]
    (home / "python").symlink_to(sys.executable)
    builders.write(
        home,
        {
            "fixes.csv": "query-id,corpus-id,score\n0,a.pdf#page=2,1\n",
            "train.csv": f"query,image_path\nw1 {MARKER},{home}/p.png\nother,{home}/gone.png\n",
            "p.png": toy.cell("p")["bytes"],
            "trial.toml": 'version = 1\nbenchmarks = ["./docs"]\n[systems.a]\nencoder = "words"\n',
        },
    )
    run("fetch", bench)
    run("leakage", "scan", bench, "--train", home / "train.csv", "--out=out/audit", code=1)
    run(
        *("eval", bench, "--encoder", model, "--encoder=bm25", "--fuse=rrf", "--index=full"),
        *(f"--python={home}/python", "--key", key, "--corrections", home / "fixes.csv"),
        *("--leakage=out/audit", "--out", Path.cwd() / "out/line-up"),
    )
    run("eval", f"../{home.name}/docs/", "--encoder=bm25")
    run("run", home / "trial.toml")
    run("pack", bench, "--encoder", model, "--out", home / "bundle")
    run("unpack", home / "bundle", "--into=out/unpacked")
    assert_no_leak()
    run("verify", "out/line-up/rrf", "--key", f"{key}.pub", "--depth=inputs", "--from", home)


def test_a_lockfile_outside_the_home_still_finds_its_folder(home, new_home):
    run("fetch", texts.beir(PAGES, QUERIES, folder=home / "client/bench"))
    assert_no_leak()
    new_home()
    run("eval", "lockfiles/bench.lock.json", "--encoder=bm25")


def test_a_urls_password_is_used_and_is_not_signed_or_pinned(home, site, new_home):
    files = 'corpus = ["corpus.jsonl"], queries = ["queries.jsonl"], qrels = ["qrels/test.tsv"]'
    toml = f'[u]\nlayout = "beir"\nsource.url = "http://ann:{MARKER}@{site}"\nfiles = {{ {files} }}'
    shown = run("fetch", builders.write("u", {"benchmark.toml": toml}))
    assert MARKER not in shown.out + shown.err
    run("eval", "./u", "--encoder=bm25", "--locked")
    run("pack", "./u", "--out=bundle")
    run("unpack", "bundle", "--into=out")
    assert_no_leak("ann:")

    new_home()
    assert "401" in run("fetch", "lockfiles/u.lock.json", code=3).err
    builders.write(home, {".netrc": f"machine 127.0.0.1 login ann password {MARKER}"})
    (home / ".netrc").chmod(0o600)
    run("fetch", "lockfiles/u.lock.json")


def test_a_run_that_is_keyed_by_text_signs_none(home):
    ranked = {PAGES["d1"]: 2, f"{home}/a.pdf#page=1": 2, MARKER: 1, "d1": 1, "d99": 0}
    entries = {"q1": ranked, f"{MARKER} asked": {"d1": 1, "d2": 1}, QUERIES["q2"]: ["d1", "d1"]}
    Path("run.json").write_text(json.dumps(entries))
    signed = ask("score", texts.beir(PAGES, QUERIES), "--run=run.json", "--chunks")
    assert_no_leak()
    findings = {one["kind"]: one for one in signed["tasks"][0]["findings"]}
    assert findings["unknown-pages"]["count"] == 4
    assert "d99" in findings["unknown-pages"]["examples"]
    assert any("(entry 2)" in example for example in findings["unknown-queries"]["examples"])
    run("verify", signed["path"], "--depth=inputs")


def test_broken_qrels_and_a_judges_address_are_not_signed(home):
    bench = texts.beir(PAGES, QUERIES)
    with (bench / "qrels/test.tsv").open("a") as qrels:
        qrels.write(f"q1\t{PAGES['d1']}\t1\nq2\t{home}/gone.png\t1\n")
    verdicts = f"query-id,corpus-id,verdict,judge\nq1,d2,full,\nq1,d3,none,{home}/judge\n"
    ranked = {"q1": {PAGES["d1"]: 2, "d1": 1}, "q2": {"d2": 1}}
    builders.write(".", {"v.csv": verdicts, "run.json": json.dumps(ranked)})
    judge = f"--judge=https://ann:{MARKER}@host/v1"
    signed = ask("score", bench, "--run=run.json", "--verdicts=v.csv", judge)
    assert results.metrics(signed)["hit@1"] == 1
    assert_no_leak()
    run("verify", signed["path"], "--depth=inputs")


@pytest.mark.parametrize(("unknown", "rank"), [(f"d1 {MARKER}", 2), (f"c {MARKER}", 1)])
def test_a_page_whose_name_is_hidden_breaks_a_tie_as_its_own_name_would(unknown, rank):
    Path("run.json").write_text(json.dumps({"q1": {"d1": 1, unknown: 1}}))
    signed = ask("score", texts.beir(PAGES, {"q1": "barn"}), "--run=run.json")
    assert results.metrics(signed)["mrr@10"] == 1 / rank


def test_vectors_and_predictions_that_are_keyed_by_text_sign_none(home):
    pages = dict.fromkeys([*PAGES, PAGES["d1"]], np.eye(2))
    queries = dict.fromkeys([*QUERIES, QUERIES["q1"]], np.eye(2))
    vectors = builders.vectors(home / "vectors", pages, queries)
    run("eval", texts.beir(PAGES, QUERIES), "--embeddings", vectors, "--index=full")

    questions = f"id,query,document,pages,answer\nq1,{QUERIES['q1']},a.pdf,1,{MARKER}\n"
    bench = builders.documents(home / "asked", questions)
    builders.write(home, {"said.csv": f"id,answer\nq1,{MARKER}\n{QUERIES['q1']},no\n"})
    declared = ["--generator", home / "model", f"--decoding=api_key={MARKER}"]
    declared += [f"--decoding=cache={home}/x", f'--decoding=headers={{"a": "Bearer {MARKER}"}}']
    declared += ["--extractor", f"https://host/v1?key={MARKER}"]
    run("score", bench, "--answers", home / "said.csv", *declared)
    assert_no_leak()


@pytest.mark.parametrize(
    ("given", "public"),
    [
        ("/srv/My Clients/acme/", ".../acme/"),
        ("--out=/srv/x/r", "--out=.../r"),
        ("st:~/models/e5", "st:.../e5"),
        ("row 3: D:\\scans\\a.png is missing", "row 3: .../a.png is missing"),
        ("\\\\server\\share\\a.pdf", ".../a.pdf"),
        ("https://ann:pw@host/a/b?token=abc", "https://...@host/a/b?token=..."),
        *((same, same) for same in ("./docs/a.pdf", "hac:k=32/64", "org/name", "a / b", "x/~y/z")),
    ],
)
def test_scrubbing_keeps_what_is_not_private(given, public):
    assert private.scrub(given) == public
