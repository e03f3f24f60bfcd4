import csv
import io
import re
import shutil
import subprocess
from pathlib import Path

import ir_measures
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from support import builders, texts, toy
from support.command import ask, run
from support.results import metrics
from vdrfreeze.report.page import placement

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


def opened(browser, *arguments, **options):
    """Write a report and open it. Returns the page, and the list of all that it asks for."""
    run("report", *arguments, "--out", report := Path("report.html").resolve())
    page = browser.new_page(**options)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    return page, requests


def test_a_reader_can_sort_and_open_a_query_and_nothing_is_asked_for(browser, encoder):
    bench = builders.documents()
    run("eval", bench, "--encoder", encoder, "--index=full", "--index=full:bits=8", "--name=toy")
    builders.write(".", {"other.trec": "0 Q0 b.pdf#page=1 1 2 x\n0 Q0 a.pdf#page=1 2 1 x\n"})
    run("score", bench, "--run", "other.trec", "--name", "other")
    page, requests = opened(browser, "manifests", "--content")

    table = page.locator("table").first
    assert table.bounding_box()["y"] + table.bounding_box()["height"] < 720
    for expected in (["12 B", "24 B", "-"], ["24 B", "12 B", "-"]):
        table.get_by_role("button", name="size/page").click()
        assert table.locator("td:nth-last-child(2)").all_inner_texts() == expected
    table.get_by_role("button", name="system").click()
    assert table.locator("td:first-child").all_inner_texts() == ["other (imported)", "toy", "toy"]
    plotted = page.locator("svg.wide").first.locator("text.name").all_text_contents()
    assert sorted(plotted) == ["other", "toy full", "toy full:bits=8"]

    query = page.locator(".query", has_text="red barn")
    strip = query.locator(".pages", has_text="other")
    assert not strip.is_visible()
    query.locator("summary").click()
    assert [tile.split() for tile in strip.locator(".page").all_inner_texts()] == [
        ["1.", "b.pdf#page=1"],
        ["2.", "relevant", "a.pdf#page=1"],
    ]
    shown = Image.open(io.BytesIO(strip.locator(".relevant i").screenshot())).convert("RGB")
    top_left = shown.getpixel((shown.width // 4, shown.height // 4))
    assert top_left == pytest.approx(toy.colours("a1")[0, 0], abs=12)
    assert [url for url in requests if not url.startswith("data:")] == [page.url]

    page, _ = opened(browser, "manifests", "--content", java_script_enabled=False)
    page.get_by_text("red barn").click()
    assert page.locator(".query[open] .relevant i").first.is_visible()


def test_hostile_text_runs_nothing_in_a_browser_and_fits_a_phone(browser, hostile):
    sweep = ask(*builders.random_vectors(), *SWEEP, "--name", HOSTILE)["path"]
    # Without the page's own policy, so that it is the escaping that is tested.
    phone = {"viewport": {"width": 375, "height": 700}, "bypass_csp": True}
    page, requests = opened(browser, sweep, hostile, "--content", **phone)
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert "<img src=x onerror=document.title=1>\\x1b[31m" in page.inner_text("main")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.locator("svg:visible").first.locator("circle").count() == 6


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 200)), max_size=12))
def test_no_name_in_a_plot_covers_another_or_leaves_it(dots):
    labels = placement.Labels(dots, placement.LabelBox(0, 0, 300, 200))
    boxes = [box for dot in dots if (box := labels.place("hac:k=32", dot))]
    for number, (left, top, right, bottom) in enumerate(boxes):
        assert 0 <= left < right <= 300 and 0 <= top < bottom <= 200
        assert not any(left < x < right and top < y < bottom for x, y in dots)
        for other in boxes[:number]:
            is_beside = min(right, other.right) <= max(left, other.left)
            assert is_beside or min(bottom, other.bottom) <= max(top, other.top)


def test_what_was_not_checked_is_shown_as_stated_once(encoder):
    bench = builders.documents(questions=builders.QUESTIONS + "red barn,a.pdf,1\n")
    official = 'official = { source = "the paper", queries = 9 }'
    builders.write(bench, {"benchmark.toml": f'[bench]\nlayout = "documents"\n{official}\n'})
    for name in ("one", "two"):
        run("eval", bench, "--encoder", encoder, "--index=full", "--name", name)

    def sections(depth):
        run("report", "manifests", "--depth", depth, "--out", "card.md")
        card = Path("card.md").read_text()
        assert card.count("verified") == card.count("the paper") == 1
        return dict(part.partition("\n")[::2] for part in re.split(r"\n#+ ", card))

    shallow = sections("metrics")
    assert "this copy" in shallow["Counts, stated by the signer"]
    assert "all results" in shallow["Findings, stated by the signer"]
    assert "costs" in shallow["Stated by the signer, and not checked"]
    assert not any(title.endswith(", checked") for title in shallow)
    deep = sections("scores")
    assert "this copy" in deep["Counts, checked"] and "Findings, checked" in deep
    assert "the paper" in deep["Counts, stated by the signer"]


def test_the_name_of_the_file_decides_what_is_written():
    result = ask(*builders.random_vectors())["path"]
    assert "print the HTML" in run("report", result, "--out", "report.PDF", code=2).err
    assert not Path("report.PDF").exists()
    run("report", result, "--out", "report.tex")
    assert Path("report.tex").read_text().startswith("\\begin{table}")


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


LONG = "organisation/a-very-long-name-of-a-model-with-no-spaces-in-it-and-a-checkpoint"
WIDE = ["--index=full:d=8/10/12/14/16,bits=16/8/1", "--index=mean:bits=1,rescore=2"]


def overflowing_tables(page):
    return page.evaluate(
        "[...document.querySelectorAll('.table')].filter(t => t.scrollWidth > t.clientWidth).length"
    )


def test_every_point_of_a_sweep_with_long_names_can_be_identified_on_a_phone(browser):
    for name in "ab":
        run(
            *builders.random_vectors(),
            *WIDE,
            "--name",
            f"{LONG}-{name}",
            "--out",
            f"manifests/{name}",
        )
    page, _ = opened(browser, "manifests", viewport={"width": 375, "height": 700})
    lines = page.locator(".legend:visible li").all_inner_texts()
    assert len(set(lines)) == page.locator("svg:visible circle").count() == 32
    assert {"1", "2"} <= set(page.locator("svg:visible text.name").all_text_contents())
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.mark.parametrize(("media", "width"), [("screen", 1100), ("print", 718)])  # A4 less margins
def test_the_widest_table_is_whole(browser, media, width):
    for name in "ab":
        run(
            *builders.random_vectors(),
            *WIDE,
            "--name",
            f"{LONG}-{name}",
            "--out",
            f"manifests/{name}",
        )
    viewport = {"width": width, "height": 700}
    page, _ = opened(browser, "manifests", "--baseline", f"{LONG}-a", viewport=viewport)
    page.emulate_media(media=media)
    assert page.locator("table").first.locator("th").count() == 8
    assert overflowing_tables(page) == 0


def test_a_picture_opens_and_closes_by_mouse_and_by_keyboard(browser, encoder):
    run("eval", builders.documents(), "--encoder", encoder, "--index=full")
    page, _ = opened(browser, "manifests", "--content")
    page.locator(".query summary").first.click()
    picture = page.locator(".query[open] i").first
    small = picture.bounding_box()["width"]
    steps = [
        lambda: [page.keyboard.press(key) for key in ("Tab", "Enter")],
        lambda: page.keyboard.press("Escape"),
        picture.click,
        lambda: page.mouse.click(5, 5),
    ]
    sizes = []
    for step in steps:
        step()
        sizes.append(picture.bounding_box()["width"] > 2 * small)
    assert sizes == [True, False, True, False]


def test_a_query_of_a_text_benchmark_shows_its_passages(browser):
    pages = {"p1": f"The pump {HOSTILE}", "p2": "A pump and a valve"}
    run("eval", texts.beir(pages, {"q": "pump"}), "--encoder=bm25")
    page, _ = opened(browser, "manifests", "--content")
    page.locator(".query summary").click()
    assert "A pump and a valve" in page.locator("q:visible").all_inner_texts()
    assert page.locator("img").count() == 0
    run("report", "manifests", "--out=plain.html")
    assert "valve" not in Path("plain.html").read_text()
