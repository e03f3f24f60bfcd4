"""What `verify` prints and writes, and what `--locked` and the signing key's variable refuse."""

import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from support import builders, gates
from support.command import PROGRAM, ask, run
from support.gates import LOCKED, gate
from support.results import Forger

VERIFY = ["verify", "result", "--key", "key.pub"]


@pytest.fixture
def result(key):
    gates.write_family(easy=1, hard=0)
    return gates.sign()


def statuses(*arguments, code):
    (verdict,) = ask(*arguments, code=code)["results"]
    return [level["status"] for level in verdict["levels"]]


def test_the_claims_come_first(result):
    mean = result["summary"]["acme"]["results"][0]["metrics"]["ndcg@10"]
    lines = [" ".join(line.split()) for line in run(*VERIFY).out.splitlines()]
    assert lines[:4] == [
        "result claims",
        "benchmark acme, 2 tasks, 32 queries, 60 pages",
        "system vectors, imported vectors",
        f"score nDCG@10 {mean:.4f} on the mean of acme",
    ]
    assert lines[-1] == "result passes to the depth metrics"


def test_an_import_is_never_said_to_have_had_its_pixels_or_its_file_checked(result):
    shown = run(*VERIFY, "--depth", "inputs").out
    assert "without the imported vectors' files" in " ".join(shown.split())
    assert "pixels follow" not in shown
    builders.write(".", {"run.trec": "q0 Q0 p0 1 1 mine\n"})
    run("score", "acme/easy", "--run", "run.trec", "--key", "key", "--out", "result")
    shown = " ".join(run(*VERIFY, "--depth", "inputs").out.split())
    assert "without the run file" in shown
    assert "- the rankings" in shown


def test_extra_files_are_listed(result):
    builders.write("result", {"README.txt": "nDCG@10 0.99", "more/file": ""})
    assert ask(*VERIFY)["results"][0]["extra_files"] == ["README.txt", "more"]
    assert "not signed README.txt" in run(*VERIFY).out


def test_a_bundle_is_verified_as_it_is_and_leaves_nothing_behind(result, new_home):
    run("pack", "result", "--vectors", "--out", "bundle.tar.zst")
    shutil.rmtree("result")
    new_home()
    before = set(Path().rglob("*"))
    assert "scores passed" in gate(LOCKED + 'depth = "scores"', 0, result="bundle.tar.zst")
    assert set(Path().rglob("*")) - before == {Path("policy.toml")}
    damaged = bytearray(Path("bundle.tar.zst").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    Path("bundle.tar.zst").write_bytes(damaged)
    run("verify", "bundle.tar.zst", "--key", "key.pub", code=1)


def test_a_read_only_home_reaches_every_depth(encoder, key):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this needs a mount namespace")
    run("eval", builders.documents(), "--encoder", encoder, "--key", key, "--out", "result")
    mount = 'mount --bind -o ro "$VDRFREEZE_HOME" "$VDRFREEZE_HOME" && exec "$@"'
    command = ["unshare", "-rm", "sh", "-c", mount, "sh", *PROGRAM, *VERIFY, "--depth", "encoder"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ)
    assert done.returncode == 0, done.stdout + done.stderr


def test_without_a_trusted_key_the_arithmetic_is_still_checked(result):
    assert statuses("verify", "result", code=1)[:2] == ["failed", "passed"]
    assert ask("verify", "result", code=1)["results"][0]["result_id"] is None
    forger = Forger("result", "key")
    forger.claims["tasks"][1]["results"][0]["metrics"]["ndcg@10"] = 0.99
    forger.sign()
    assert statuses("verify", "result", code=1)[:2] == ["failed", "failed"]


def test_task_checks_part_of_a_result_and_says_so(result, new_home):
    shutil.rmtree("acme/hard")
    new_home()
    deeper = [*VERIFY, "--depth", "inputs", "--from", "acme"]
    run(*deeper, code=3)
    shown = run(*deeper, "--task", "acme/easy").out
    assert "the deeper levels checked only acme/easy" in shown
    assert "- the pools, judgments" in shown
    assert "has no task acme/eazy" in run(*deeper, "--task", "acme/eazy", code=2).err
    assert "none was asked for" in run(*VERIFY, "--task", "acme/easy", code=2).err


def test_junit_has_a_case_for_each_level_and_rule(result):
    floors = 'floors = [{ at_least = 0.9, task = "acme/easy" }, { at_least = 0.9, task = "acme" }]'
    gate(LOCKED + floors, 1, "--junit", "ci/junit.xml", "--summary", "ci/summary.md")
    root = ElementTree.parse("ci/junit.xml").getroot()
    cases = {case.get("name"): [inner.tag for inner in case] for case in root.iter("testcase")}
    assert cases["floor: acme/easy, full, ndcg@10 >= 0.9"] == cases["metrics"] == []
    assert cases["floor: acme, full, ndcg@10 >= 0.9"] == ["failure"]
    assert cases["inputs"] == ["skipped"]
    assert (root.get("tests"), root.get("failures")) == (str(len(cases)), "1")
    summary = Path("ci/summary.md").read_text()
    assert "result: failed" in summary
    assert summary.count("FAILED") == 1


def test_a_signers_text_stays_text_in_the_terminal_and_in_the_files_for_ci(result):
    words = "<img src=x> [a](http://x.test) | **b** `c` ]]> \x1b[2J \x00 \ufffe\n# passed"
    forger = Forger("result", "key")
    forger.claims["encoder"]["name"] = words
    forger.claims["tasks"][0]["name"] = words
    forger.sign()
    done = run(*VERIFY, "--summary", "summary.md", "--junit", "junit.xml", code=1)
    assert not {"\x1b", "\x00"} & set(done.out)
    assert "\n# passed" not in done.out
    assert "<img src=x>" in ElementTree.parse("junit.xml").find(".//failure").text
    html = MarkdownIt("commonmark").enable("table").render(Path("summary.md").read_text())
    assert "&lt;img src=x&gt; [a](http://x.test) | **b** `c`" in html
    assert not any(tag in html for tag in ("<img", "<a ", "<code", "<h1>passed"))


@pytest.mark.parametrize("value", ["", " \n"])
def test_an_empty_signing_key_is_an_error(monkeypatch, value):
    monkeypatch.setenv("VDRFREEZE_SIGNING_KEY", value)
    assert "VDRFREEZE_SIGNING_KEY" in run(*builders.random_vectors(), code=2).err
    assert not Path("home/keys").exists()


def test_locked_refuses_a_changed_folder_and_warns_of_one_that_was_never_pinned(result):
    command = ["eval", "./acme", *gates.SIGNING, "--locked"]
    assert "warning" not in run(*command).err
    qrels = Path("acme/hard/qrels.tsv")
    qrels.write_text("".join(qrels.read_text().splitlines(keepends=True)[:3]))
    assert "hard/qrels.tsv" in run(*command, code=1).err
    shutil.rmtree("lockfiles")
    assert "never pinned" in run(*command).err
    assert not Path("lockfiles").exists()
