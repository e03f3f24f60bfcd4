"""`just reproduce` holds figures to their tolerance both ways, and the manual shows its rows."""

import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from support import builders
from support.command import run


@pytest.fixture
def script(monkeypatch):
    def in_this_process(command, **_):
        code, out, _ = run(*command[3:], code=None)
        return subprocess.CompletedProcess(command, code, out)

    monkeypatch.setattr(subprocess, "run", in_this_process)
    return SimpleNamespace(**runpy.run_path(str(builders.ROOT / "scripts/reproduce.py")))


def test_the_manual_is_written_from_the_table(script):
    table = msgspec.toml.decode(script.TABLE.read_bytes(), type=script.Reproductions)
    text = script.MANUAL.read_text("utf-8")
    assert script.manual(text, table) == text
    for name, row in table.rows.items():
        assert f"`{name}`" in text
        assert row.measured is None or abs(row.measured - row.published) <= row.tolerance


def test_a_figure_may_be_neither_too_low_nor_too_high(script):
    questions = "query,document,pages\npump,a.pdf,1\n"
    builders.write("data/own", {"a.pdf": builders.text_pdf("pump"), "questions.csv": questions})
    data = {"own": script.Data("Your own"), "absent": script.Data("From elsewhere")}

    def outcome(published, folder="own"):
        row = script.Row(f"eval {{{folder}}} --encoder bm25", published, "a paper", 0.01)
        return script.run_row("row", row, data, Path("data"), Path())

    assert [outcome(0.98), outcome(0.995), outcome(1.02), outcome(1, "absent")] == [1, 0, 1, 3]
