"""A newcomer's mistake gets a message with the file, the cause and a next step that works."""

from pathlib import Path

import pytest

from support import builders
from support.command import ask, run

PAGES = {"a.pdf": builders.text_pdf("a red barn", "a blue sky")}
QUESTIONS = "query,document,pages\nred barn,a.pdf,1\nblue sky,a.pdf,2\n"
TRIAL = 'version = 1\nbenchmarks = ["./acme"]\n[systems.words]\nencoder = "bm25"\n'


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("inspect ./acmee", "Did you mean ./acme?"),
        ("inspect vidore-3", "Did you mean vidore-v3?"),
        ("inspect nowhere/at-all", "Check the path"),
        ("inspect acme/questions.csv", "such as acme/."),
        ("eval trial.toml", "`vdrfreeze run`"),
        ("eval no-questions --encoder bm25", "expected questions.csv or another table"),
        ("render header-only", "questions.csv gives no query"),
        ("run misspelt.toml", "A system's keys are encoder,"),
        ("run unquoted.toml", "needs quotes"),
    ],
)
def test_a_wrong_argument_is_answered_with_the_right_one(command, words):
    builders.write("acme", PAGES | {"questions.csv": QUESTIONS})
    builders.write("no-questions", PAGES)
    builders.write("header-only", PAGES | {"questions.csv": "query,document,pages\n"})
    Path("trial.toml").write_text(TRIAL)
    Path("misspelt.toml").write_text(TRIAL.replace("encoder", "encodr"))
    Path("unquoted.toml").write_text(TRIAL.replace('"bm25"', "bm25"))
    assert words in run(*command.split(), code=2).err


def test_the_wrong_result_or_key_is_answered_with_the_right_one(key):
    builders.write("acme", PAGES | {"questions.csv": QUESTIONS})
    Path("trial.toml").write_text(TRIAL)
    assert "lacks the .pub" in run("run", "trial.toml", "--key", f"{key}.pub", code=2).err
    run("run", "trial.toml", "--key", key)
    result = "manifests/trial/words"

    assert result in run("verify", "manifests/trial", code=3).out
    assert result in run("rerun", "manifests/trial", code=3).err
    assert result in run("search", "manifests/trial", "barn", "--encoder=bm25", code=2).err
    assert "--key" in run("show", "manifests/trial").out
    assert "--key" in run("report", "manifests/trial", "--out=report.html", code=1).out

    refusal = run("explain", result, "--query=0", code=3).err
    assert result in refusal
    assert "vdrfreeze search" in refusal
    assert Path(ask("search", result, "barn", "--out=heat.png")["picture"]).is_file()


def test_the_warning_about_page_0_can_be_followed_to_the_letter():
    from_zero = "query,document,pages\nred barn,a.pdf,0\n"
    bench = builders.write("acme", PAGES | {"questions.csv": from_zero + "barn,a.pdf,0;1\n"})
    command = ["eval", bench, "--encoder=bm25"]
    assert "set first_page = 0 in benchmark.toml" in run(*command).err
    by_flag = ask(*command, "--first-page=0")

    builders.write(bench, {"benchmark.toml": "first_page = 0"})
    by_file = ask(*command)
    assert by_file["result_id"] == by_flag["result_id"]
    assert by_file["tasks"][0]["counts"]["local"]["queries"] == 2
    run("verify", by_file["path"], "--depth=inputs", "--from", bench)

    for mistake in ("first_page = 2", "firstpage = 0"):
        builders.write(bench, {"benchmark.toml": mistake})
        assert "may set only first_page" in run(*command, code=2).err
    builders.write(bench, {"benchmark.toml": '[files]\nlayout = "documents"\nfirst_page = 0'})
    assert ask(*command)["tasks"][0]["name"] == "files"


def test_explain_finds_a_query_by_its_text():
    bench = builders.write("acme", PAGES | {"questions.csv": QUESTIONS})
    pages = {"a.pdf#page=1": [[1.0, 0.0]], "a.pdf#page=2": [[0.0, 1.0]]}
    queries = {"0": [[1.0, 0.0]], "1": [[0.0, 1.0]]}
    vectors = builders.vectors("vectors", pages, queries, {page: [[0.5, 0.5]] for page in pages})
    result = ask("eval", bench, "--embeddings", vectors, "--index=full")["path"]
    assert ask("explain", result, "--query", "blue sky")["page"] == "a.pdf#page=2"
    assert "1: blue sky" in run("explain", result, "--query", "blue", code=2).err
