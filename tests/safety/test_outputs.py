"""An output replaces only our own file of its kind, appears whole, and never becomes a page."""

import io
import json
import os
import shutil
import signal
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image

from support import builders, lies, texts
from support.command import ask, run, run_forked

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")

WRITERS = {
    "report.html": ["report", "r", "--out"],
    "report.md": ["report", "r", "--out"],
    "report.tex": ["report", "r", "--out"],
    "bundle.tar.zst": ["pack", "r", "--out"],
    "search.png": ["search", "r", "w1", "--out"],
    "explain.png": ["explain", "r", "--query=0", "--out"],
    "block.json": ["leakage", "blocklist", "bench", "--out"],
    "gate.xml": ["verify", "r", "--junit"],
}


@pytest.fixture(autouse=True)
def result():
    builders.write("bench", lies.benchmark_files(pages=3, queries=2))
    return ask("eval", "bench", "--encoder", lies.write_package(), "--index=full", "--out=r")


def contents(folder):
    """The files that a user sees in a folder."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    names = {path.relative_to(folder): path for path in paths}
    return {
        str(name): path.read_bytes()
        for name, path in names.items()
        if not any(part.startswith(".") for part in name.parts)
    }


def pool():
    return ask("inspect", "bench")["tasks"][0]["counts"]["local"]["pages"]


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_replaces_only_one_of_ours_unless_forced(name):
    command = [*WRITERS[name], name]
    Path(name).write_text("mine")
    refused = run(*command, code=2)
    assert name in refused.err and "--force" in refused.err
    assert not refused.out
    assert Path(name).read_text() == "mine"
    run(*command, "--force")
    assert Path(name).read_bytes() != b"mine"
    run(*command)


def test_our_own_file_of_another_kind_or_with_the_users_notes_stays():
    run("verify", "r", "--junit=gate.html")
    run("report", "r", "--out=gate.html", code=2)
    ElementTree.parse("gate.html")

    run("report", "r", "--out=report.md")
    written = Path("report.md").read_bytes()
    Path("report.md").write_bytes(written.replace(b"\n", b"\r\n"))
    run("report", "r", "--out=report.md")
    Path("report.md").write_bytes(b"We ship this one.\n" + written)
    run("report", "r", "--out=report.md", code=2)


def test_not_even_force_replaces_a_file_of_a_signed_result():
    for path in Path("r").glob("[!.]*"):
        assert "never replaced" in run("pack", "r", "--out", path, "--force", code=2).err
    run("verify", "r")


def test_a_file_is_written_through_a_link_and_in_a_new_folder():
    run("report", "r", "--out=site/2026/report.html")
    Path("latest.html").symlink_to("site/2026/report.html")
    run("report", "r", "--out=latest.html")
    assert Path("latest.html").is_symlink()
    assert "is a file" in run("report", "r", "--out=latest.html/report.html", code=2).err


@pytest.mark.parametrize("name", ["notes.md", "step_summary_4f1c"])
def test_a_summary_is_appended_to_markdown(name):
    Path(name).write_text("An earlier step")
    for _ in range(2):
        run("verify", "r", "--summary", name)
    assert Path(name).read_text().startswith("An earlier step\n\n# vdrfreeze verify")
    assert Path(name).read_text().count("# vdrfreeze verify") == 2


@pytest.mark.parametrize("name", ["bench/questions.csv", "key"])
def test_a_summary_is_not_appended_to_other_files(name, key):
    before = Path(name).read_bytes()
    assert "--force" in run("verify", "r", "--summary", name, code=2).err
    assert Path(name).read_bytes() == before


def test_an_export_replaces_no_file_of_a_benchmark():
    mine = texts.beir({"a": "pump seal"}, {"q": "pump"}, folder="mine")
    before = contents(mine)
    export = ["export", "r", "--format=corpus", "--out", mine]
    refused = run(*export, code=2).err
    assert "--force" in refused and "qrels/test.tsv" in refused
    assert contents(mine) == before
    run(*export, "--force")
    assert contents(mine).keys() == before.keys() and contents(mine) != before


@pytest.mark.parametrize("kind", ["trec", "csv", "corpus", "vectors", "contexts", "mteb"])
def test_an_export_replaces_its_own_files_until_the_user_changes_one(kind):
    export = ["export", "r", "--format", kind, "--out=out"]
    run("export", "r", "--format=sigstore", "--out=out")
    written = ask(*export)["files"]
    first = contents("out")
    run(*export)
    assert contents("out") == first

    builders.write("out", {"notes.txt": "mine"})
    run(*export)
    assert contents("out") == first | {"notes.txt": b"mine"}
    Path(written[-1]).write_text("changed by hand")
    assert "--force" in run(*export, code=2).err
    assert Path(written[-1]).read_text() == "changed by hand"


def test_no_flag_replaces_a_sheet_that_has_verdicts():
    export = ["export", "r", "--format=unjudged", "--out=out"]
    run(*export)
    run(*export)
    with Path("out/unjudged.csv").open("a") as sheet:
        sheet.write("bench,0,pages.pdf#page=2,2,w1,,relevant,ann\n")
    assert "may hold verdicts" in run(*export, "--force", code=2).err


def test_a_ledger_cannot_make_us_delete_a_file_outside_its_folder():
    run("sample", "bench", "--out=out")
    ledger = json.loads(Path("out/.vdrfreeze-files").read_text())
    name, digest = next(item for item in ledger["sample"].items() if item[0].endswith(".png"))
    shutil.copy(Path("out", name), "outside.png")
    ledger["sample"]["../outside.png"] = digest
    builders.write("out", {".vdrfreeze-files": json.dumps(ledger), "notes.txt": "mine"})
    run("sample", "bench", "--out=out", "-n", 1)
    assert Path("outside.png").exists()


def kill_at_rename(number):
    renames = count(1)

    def deadly(rename):
        def call(*arguments):
            if any("out" in Path(path).parts for path in arguments) and next(renames) == number:
                os.kill(os.getpid(), signal.SIGKILL)
            return rename(*arguments)

        return call

    os.rename, os.replace = deadly(os.rename), deadly(os.replace)


@pytest.mark.parametrize("earlier", [False, True])
def test_an_export_is_whole_or_absent_after_a_kill(earlier):
    texts.beir({"a": "pump seal"}, {"q": "pump"}, folder="other")
    run("eval", "other", "--encoder=bm25", "--out=other-result")
    old, new = (["export", name, "--format=corpus", "--out=out"] for name in ("r", "other-result"))
    run(*old)
    before = contents("out")
    run(*new)
    after = contents("out")
    for number in count(1):
        shutil.rmtree("out")
        if earlier:
            run(*old)
        process = run_forked(*new, before=lambda number=number: kill_at_rename(number))
        process.join()
        assert contents("out") in ({}, before, after)
        run(*new)
        assert contents("out") == after
        if process.exitcode == 0:
            break
    assert number > 1


def test_nothing_that_we_write_becomes_a_page_wherever_it_is_moved(result):
    run("search", "r", "w1", "--out=bench/heat.png")
    run("report", "r", "--out=bench/report.jpg")
    run("export", "r", "--format=contexts", "--out=bench/contexts")
    run("sample", "bench", "--out=review")
    picture = next(Path("review/images").iterdir())
    shutil.copy(picture, "bench/scan 1.png")
    with Image.open(picture) as image:
        image.verify()
    again = ask("eval", "bench", "--encoder=words", "--index=full")
    assert again["result_id"] == result["result_id"]
    (finding,) = (one for one in again["tasks"][0]["findings"] if one["kind"] == "own-outputs")
    assert {"heat.png", "scan 1.png", "report.jpg"} <= set(finding["examples"])

    Image.new("RGB", (9, 9)).save(scan := io.BytesIO(), "PNG")
    members = {"heat.png": Path("bench/heat.png").read_bytes(), "scan.png": scan.getvalue()}
    builders.write("bench", {"documents/more.zip": builders.zipped(members)})
    shutil.move("bench/pages.pdf", "bench/documents")
    assert pool() == 4


def test_pages_that_we_exported_leak_like_any_others():
    run("sample", "bench", "--out=train/review")
    Path("train/other.csv").write_text("query\nsomething else\n")
    run("leakage", "scan", "bench", "--train=train", code=1)
