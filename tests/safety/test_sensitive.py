"""A task that any result marks as sensitive is so for every command that hands on its content."""

from pathlib import Path

import pytest

from support import builders, lies, texts
from support.command import ask, run

TOML = '[bench]\nlayout = "documents"\n'
QUERY = "w1 w2 w3"


@pytest.fixture(autouse=True)
def results(key):
    """The result r/before, and r/after of the same pages once they were marked."""
    questions = f"query,document,pages\n{QUERY},a.pdf,2\n"
    pdf = builders.text_pdf("w1 w2 w3 w4", "w1 w5")
    builders.write("bench", {"a.pdf": pdf, "questions.csv": questions, "benchmark.toml": TOML})
    evaluate = ["eval", "bench", "--index=full", "--key=key", "--encoder"]
    run(*evaluate, lies.write_package(), "--out=r/before", "--name=a")
    builders.write("bench", {"benchmark.toml": TOML + "sensitive = true"})
    run(*evaluate, "words", "--set=queries.prefix=w5 w5 w5 w5 ", "--out=r/after", "--name=b")
    builders.write("bench", {"benchmark.toml": TOML})


@pytest.mark.parametrize(
    "command",
    [
        *(
            f"export r/before --format={kind}"
            for kind in ("corpus", "contexts", "unjudged", "vectors")
        ),
        "explain r/before --query=0",
        "search r/before w1",
        "pack r/before",
        "pack bench",
        "sample bench",
    ],
)
def test_content_is_handed_on_only_with_the_flag(command):
    assert "--sensitive" in run(*command.split(), "--out=out", code=2).err
    assert not Path("out").exists()
    run(*command.split(), "--out=out", "--sensitive")


def test_what_holds_no_content_needs_no_flag():
    run("export", "r/after", "--format=trec", "--out=trec")
    run("pack", "r/after", "--no-data", "--out=bundle")
    assert {hit["snippet"] for hit in ask("search", "r/before", "w1")["hits"]} == {""}
    assert "w1" in ask("search", "r/before", "w1", "--sensitive")["hits"][0]["snippet"]
    assert QUERY not in run("compare", "r/before", "r/after").out


def test_a_report_shows_nothing_of_it_even_on_another_machine(new_home):
    new_home()
    report = ["report", "--key=key.pub", "--content", "--from=bench", "--out=r.html"]
    run(*report, "r")
    page = Path("r.html").read_text()
    assert "data:image" not in page and QUERY not in page and "is sensitive" in page
    run(*report, "r/before")
    page = Path("r.html").read_text()
    assert "data:image" in page and QUERY in page


def test_the_mark_travels_in_a_bundle(new_home):
    run("pack", "r/after", "--sensitive", "--out=bundle")
    new_home()
    run("unpack", "bundle")
    run("export", "r/before", "--format=corpus", "--out=out", code=2)


def test_other_tasks_of_the_same_result_are_still_exported():
    texts.beir({"p": "red barn"}, {"q": "barn"}, folder="open")
    run("eval", "bench", "open", "--encoder=bm25", "--out=both")
    done = run("export", "both", "--format=corpus", "--out=out")
    assert "left out 1 sensitive task" in done.err
    (corpus,) = Path("out").rglob("corpus.jsonl")
    assert "red barn" in corpus.read_text()


def test_a_leak_of_it_is_counted_and_not_shown():
    Path("train.csv").write_text(f"query\n{QUERY}\n")
    done = run("leakage", "scan", "bench", "--train=train.csv", code=1)
    assert QUERY not in done.out
    assert not Path("leakage-pairs").exists()
