"""What a person reads: wrapped lines, progress, costs and messages."""

import ast
import re
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from support import builders, texts, toy
from support.command import run, run_in_terminal
from vdrfreeze.cli import terminal

REPOSITORY_PATH = re.compile(r"(?<![\w/])(docs|scripts|tests|examples)/\w|justfile|pyproject")


def too_long(output):
    """The lines past 80 columns, but for a command, or a word, that stands alone."""
    lines = [line for line in output.splitlines() if len(line) > 80]
    return [line for line in lines if " " in line[9:].strip() and "vdrfreeze verify" not in line]


@given(st.lists(st.text("ab/", min_size=1, max_size=30), min_size=1), st.integers(0, 9))
def test_wrapping_keeps_every_word_whole_and_fills_no_line_past_the_width(words, hang):
    line = " ".join(words)
    found = terminal.wrapped_lines(line, 40, hang, [])
    wrapped = [" " * indent + line[start:end] for indent, (start, end) in found]
    assert " ".join(wrapped).split() == words
    assert max(map(len, wrapped)) <= 40


def test_a_terminal_gets_wrapped_lines_and_whole_commands(encoder):
    out = "results of the second week of the trial/with a name that is rather long"
    questions = builders.QUESTIONS + "lost,a.pdf,0\nalso lost,b.pdf,0\nlost too,b.pdf,0\n"
    bench = builders.documents(questions=questions)
    made = run_in_terminal("eval", bench, "--encoder", encoder, "--out", out)
    assert f"vdrfreeze verify '{out}'" in made.out
    assert f"{out}\n" in made.out
    others = [run_in_terminal("verify", out), run_in_terminal("inspect", bench)]
    for outcome in (made, *others):
        assert too_long(outcome.out + outcome.err) == []
    assert too_long(run("verify", out).out)


def test_an_error_is_wrapped_in_a_terminal_and_not_in_a_pipe():
    folder = builders.write("a folder with a long name/and no benchmark in it", {"a.txt": "a"})
    piped = run("inspect", folder, code=2).err
    shown = run_in_terminal("inspect", folder, code=2).err
    assert too_long(piped)
    assert max(map(len, shown.splitlines())) <= 80
    assert shown.split() == piped.split()
    assert str(folder) in shown


def test_progress_names_the_index_and_the_costs_explain_themselves():
    command = [*builders.random_vectors(), "--index=full", "--index=hac:k=4"]
    first = run(*command, "--verbose")
    assert re.search(r"Compressing +12 pages in .*, for hac:k=4\n", first.err)
    assert "cached" not in first.out
    again = run(*command).out
    assert re.search(r"hac:k=4 +[\d.]+% +[\d.]+% +cached +[\d.]+ +cached", again)
    assert "cached: not timed" in again


def test_a_local_folder_is_hashed_and_not_fetched():
    padded = toy.png("c1") + bytes(1_100_000)  # less is too quick to be shown
    progress = run(
        "fetch", builders.write(builders.documents(), {"c.png": padded}), "--verbose"
    ).err
    assert "Hashing" in progress
    assert "Fetching" not in progress


def test_no_list_of_commands_cuts_a_summary_short():
    for group in ([], ["leakage"], ["encoder"], ["store"]):
        assert not re.search(r"\w\.\.\.$", run_in_terminal(*group, "--help").out, re.MULTILINE)


def test_no_message_cites_a_path_in_the_repository():
    cited = []
    for path in (builders.ROOT / "vdrfreeze").rglob("*.py"):
        source = path.read_text()
        if not REPOSITORY_PATH.search(source):
            continue
        nodes = list(ast.walk(ast.parse(source)))
        # A command's docstring is its --help.
        is_help = path.parent.name in ("cli", "commands")
        docstrings = [node.value for node in nodes if isinstance(node, ast.Expr) and not is_help]
        texts = [n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings]
        cited += [f"{path.name}: {text}" for text in texts if REPOSITORY_PATH.search(str(text))]
    assert cited == []


def test_a_run_says_each_note_once_and_ends_with_its_conclusion():
    bench = texts.beir({"a": "red barn", "b": "blue sky"}, {"q": "barn"})
    command = [
        "eval",
        bench,
        "--encoder=bm25",
        "--encoder",
        texts.write_dense_package(Path("dense")),
    ]
    quiet = run(*command)
    assert quiet.out.count("source of their text") == 1 and "Encoding" not in quiet.err
    assert quiet.out.split("\n\n")[-1].startswith(("Choose", "There is no clear winner"))
    assert "System " in run(*command, "--verbose").out and "System " not in quiet.out


def test_evals_help_groups_its_flags_by_job():
    _, _, rest = run("eval", "--help").out.partition("Hardware:")
    assert re.findall(r"^  (--[\w-]+)", rest.partition("Other:")[2], re.M) == [
        "--verbose",
        "--json",
    ]


def test_the_advice_for_a_model_that_cannot_be_fetched_is_for_models():
    bench = builders.documents()
    advice = run("eval", bench, "--encoder=dense-minilm", "--offline", code=3).err
    assert "vdrfreeze pack BENCH --encoder MODEL" in advice and "--from" not in advice
