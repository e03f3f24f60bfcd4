import csv
import shutil
import subprocess
from pathlib import Path

import ir_measures
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import sync_playwright

from support import builders, toy
from support.command import ask, run
from support.results import metrics

HOSTILE = "<img src=x onerror=document.title=1>\x1b[31m"
FORMULA = "=HYPERLINK(A1)"
SWEEP = ["--index=full", "--index=hac:d=8/16,k=2/8", "--index=mean"]


@pytest.fixture
def hostile(encoder):
    """A result whose folder, file name, query, id and facet all try to be more than text."""
    questions = f"id,query,document,pages,doc_type\n{FORMULA},{HOSTILE},{HOSTILE}.pdf,1,{HOSTILE}\n"
    questions += f"{HOSTILE},plain,{HOSTILE}.pdf,2,@other\n"
    files = {f"{HOSTILE}.pdf": toy.pdf("a", "b"), "questions.csv": questions}
    return ask("eval", builders.write(HOSTILE, files), "--encoder", encoder, "--out", "r")["path"]


@pytest.fixture
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        quiet = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=program, args=quiet)


def test_a_browser_asks_for_nothing_runs_nothing_and_fits_a_phone(browser, hostile):
    sweep = ask(*builders.random_vectors(), *SWEEP)["path"]
    run("report", sweep, hostile, "--content", "--out", report := Path("report.html").resolve())
    # Without the page's own policy, so that it is the escaping that is tested.
    page = browser.new_page(viewport={"width": 375, "height": 700}, bypass_csp=True)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri(), wait_until="networkidle")
    assert requests == [report.as_uri()]
    assert page.locator("img, script").count() == 0
    assert "<img src=x onerror=document.title=1>\\x1b[31m" in page.inner_text("main")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.locator("svg").first.locator("circle").count() == 6


def test_hostile_text_stays_text(hostile):
    shown = [run("compare", hostile), run("verify", hostile), run("inspect", HOSTILE)]
    assert not any("\x1b" in outcome.out + outcome.err for outcome in shown)
    run("report", hostile, "--out", "card.md")
    assert "\\<img" in (card := Path("card.md").read_text())
    assert "<" not in card.replace("\\<", "") and "\x1b" not in card
    (path,) = ask("export", hostile, "--format", "csv", "--out", "out")["files"]
    rows = list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))
    assert rows[0]["query"] == f"'{FORMULA}"
    for form in ("trec", "mteb"):
        names = ask("export", hostile, "--format", form, "--out", "out")["files"]
        assert not set("".join(names)) & set("<>\x1b ")


def test_the_front_holds_what_nothing_beats():
    result = ask(*builders.random_vectors(30, 20), *SWEEP)
    run("report", result["path"], "--out", "card.md")
    points = {
        s["index"]: (-s["bytes"], s["metrics"]["ndcg@10"]) for s in result["tasks"][0]["results"]
    }
    beaten = {
        name
        for name, (small, good) in points.items()
        if any(s >= small and g >= good and (s, g) != (small, good) for s, g in points.values())
    }
    rows = [line.split(" | ") for line in Path("card.md").read_text().splitlines()]
    assert beaten
    assert {row[1] for row in rows if row[-1] == "yes |"} == points.keys() - beaten


def test_it_holds_content_only_when_asked():
    arguments = builders.random_vectors(60, 30)
    result = ask(*arguments, "--index=full", "--index=mean:d=2")["path"]
    for options in ([], ["--content"]):
        run("report", result, "--out", "report.html", *options)
        assert ("about q" in Path("report.html").read_text()) == bool(options)


def test_an_untrusted_result_is_not_shown_as_verified(key):
    result = ask(*builders.random_vectors())["path"]
    run("report", result, "--out", "report.html", "--key", "key.pub", code=1)
    assert "not verified" in Path("report.html").read_text()


def test_ir_measures_gives_our_metrics_even_where_32_bits_would_tie():
    pages = {f"page {n}": [[1, 0], [n * 3e-5, 1]] for n in range(20)}
    queries = {"q 1": [[0, 1]] * 4000 + [[1, 1]], "q2": [[1, 0]]}
    qrels = {"q 1": {"page 19": 2, "page 9": 1}, "q2": {"page 7": 1, "page 3": 0}}
    result = ask(*builders.with_vectors(pages, queries, qrels), "--index", "full")
    ranked, judged = ask("export", result["path"], "--format", "trec", "--out", "out")["files"]
    names = {
        "ndcg": "nDCG",
        "recall": "R",
        "precision": "P",
        "map": "AP",
        "mrr": "RR",
        "hit": "Success",
    }
    for name, ours in metrics(result).items():
        measure = ir_measures.parse_measure(
            "{}@{}".format(names[name.split("@")[0]], name.split("@")[1])
        )
        files = ir_measures.read_trec_qrels(judged), ir_measures.read_trec_run(ranked)
        assert measure.calc_aggregate(*files) == pytest.approx(ours, abs=1e-9), name


def test_the_rows_of_a_table_average_to_the_result():
    result = ask(*builders.random_vectors(), "--index", "hac:k=2")
    (path,) = ask("export", result["path"], "--format", "parquet", "--out", "out")["files"]
    table = pq.read_table(path).to_pydict()
    assert table["query"] == [f"q{n}" for n in range(5)]
    assert {name: sum(table[name]) / 5 for name in metrics(result)} == pytest.approx(
        metrics(result)
    )


@pytest.mark.skipif(not shutil.which("cosign"), reason="cosign is not installed")
@pytest.mark.parametrize("kind", ["ed25519", "p256"])
def test_cosign_accepts_the_sigstore_bundle(kind):
    run("keygen", "signer", "--type", kind)
    run(*builders.random_vectors(), "--key", "signer", "--out", "result")
    run("export", "result", "--format", "sigstore", "--out", "out")
    command = ["cosign", "verify-blob-attestation", "--key", "signer.pub", "--insecure-ignore-tlog"]
    command += [
        "--bundle",
        "out/signature-1.sigstore.json",
        "--trusted-root",
        "out/trusted-root.json",
    ]
    command += ["--type", "urn:vdrfreeze:result:v1"]
    subject = next(Path("result").glob("pool-*"))
    assert subprocess.run([*command, subject], capture_output=True).returncode == 0
    assert subprocess.run([*command, "signer.pub"], capture_output=True).returncode != 0
