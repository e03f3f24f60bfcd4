"""Follows each recipe of docs/architecture.md, with a toy system, model, metric and column."""

from pathlib import Path

import numpy as np
import pytest

import vdrfreeze
from support import builders
from support.command import ask, run
from support.results import lines
from vdrfreeze.formats.manifest import Check
from vdrfreeze.formats.system import SYSTEM_KINDS, SystemKind, SystemRecord, system_id
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.metrics import query
from vdrfreeze.models import finding
from vdrfreeze.models.base import TEXT, Model
from vdrfreeze.models.running import Runner
from vdrfreeze.report import columns
from vdrfreeze.retrieval import ranking_rules
from vdrfreeze.systems import kinds
from vdrfreeze.systems.base import (
    FULL,
    Description,
    Run,
    System,
    bare_pool,
    recorded_text,
    text_stage,
)
from vdrfreeze.workspace.store.cache import CacheKeys


class SharedWords(System):
    """Scores a page by the number of the query's words that it has."""

    kinds = ("shared-words",)

    def __init__(self, ws, text):
        super().__init__(ws)
        self._text = text

    @classmethod
    def is_named_by(cls, spec):
        return spec.encoder == "shared-words"

    @classmethod
    def from_spec(cls, ws, spec):
        return cls(ws, text_stage(ws, spec))

    @classmethod
    def from_result(cls, ws, result, copies):
        return cls(ws, recorded_text(ws, result, copies))

    def retrieve(self, tasks, parents):
        for task in tasks:
            text = self._text.of(task)
            words = {p.id: set(own.text.split()) for p, own in zip(task.pages, text, strict=True)}
            scores = {
                asked.id: {page: len(own & set(asked.text.split())) for page, own in words.items()}
                for asked in task.queries
            }
            rankings = ranking_rules.rank_scores(task, scores)
            yield Run(task, FULL, bare_pool(task.pages), rankings, [], text=text.record)

    def describe(self, parents):
        return Description(SystemRecord("shared-words", "shared-words", system_id({}, [])))


class Letters(Model):
    """letters:ABC counts those letters in a text. It is its own loader and encoder."""

    reads = TEXT
    gives = "vector"

    def __init__(self, letters):
        self.name = f"letters:{letters}"
        self.width = len(letters)
        self._letters = letters

    @classmethod
    def is_named_by(cls, given):
        return str(given).startswith("letters:")

    @classmethod
    def named(cls, ws, given, changes, reranks):
        return cls(given.removeprefix("letters:"))

    @classmethod
    def recorded(cls, ws, record, copies):
        return cls(record.settings["letters"])

    def record(self):
        settings = {"letters": self._letters}
        return SystemRecord("letters", self.name, system_id(settings, []), settings)

    def cache_keys(self, unit, provider):
        return CacheKeys(f"encode {unit}", self.name)

    def loader(self):
        return self

    def blobs(self):
        return []

    def check(self, store, machine):
        return [Check.of("letters", [])]

    def load(self, store, machine):
        return Runner(self, machine.threads, None, machine.reporter)

    def prepare(self, page):
        return page.text.text

    def encode_pages(self, texts):
        return [Embedding(np.array([[t.count(c) + 0.1 for c in self._letters]])) for t in texts]

    encode_queries = encode_pages


@pytest.fixture
def bench(monkeypatch):
    shared_words = SystemKind("a count of words", reads_text=True, has_vectors=False)
    monkeypatch.setitem(SYSTEM_KINDS, "shared-words", shared_words)
    monkeypatch.setattr(kinds, "SYSTEMS", [SharedWords, *kinds.SYSTEMS])
    letters = SystemKind("a count of letters", reads_text=True, model="letters")
    monkeypatch.setitem(SYSTEM_KINDS, "letters", letters)
    monkeypatch.setattr(finding, "MODELS", {"letters": Letters, **finding.MODELS})
    pdf = builders.text_pdf("pump valve", "ferry fees", "library board", "valve torque")
    questions = "query,document,pages\nferry fees,a.pdf,2\npump valve,a.pdf,4\n"
    return builders.write("bench", {"a.pdf": pdf, "questions.csv": questions})


@pytest.mark.parametrize("name", ["shared-words", "letters:aeiouflv"])
def test_a_new_system_or_model_works_with_every_command(name, bench, new_home, key):
    result = ask("eval", bench, "--encoder", name, "--out=result", "--key", key)
    assert [line["pages"][0] for line in lines(result, "rankings")] == [
        "a.pdf#page=2",
        "a.pdf#page=1",
    ]
    systems = f'own.encoder = "{name}"\nbm25.encoder = "bm25"\nboth.fuse = ["own", "bm25"]'
    Path("trial.toml").write_text(f'version = 1\nbenchmarks = ["./bench"]\n[systems]\n{systems}')
    own, _, both = ask("run", "trial.toml")["results"]
    assert own["result_id"] == result["result_id"]
    for target in (["result"], [both["path"]], [bench, f"--encoder={name}"]):
        assert ask("search", *target, "library board")["hits"][0]["page"] == "a.pdf#page=3"
    assert ask("rerun", both["path"])["same_id"]
    run("verify", both["path"], "--depth=encoder")
    run("pack", "result", "trial.toml", "--vectors", "--out=all.tar.zst")
    new_home()
    run("verify", "all.tar.zst", "--depth=encoder", "--key=key.pub")


def test_a_new_system_is_run_again_to_verify_it(bench, monkeypatch):
    with monkeypatch.context() as patch:
        honest = ranking_rules.rank_scores
        patch.setattr(
            ranking_rules,
            "rank_scores",
            lambda task, scores: honest(task, {**scores, "1": {"a.pdf#page=4": 9}}),
        )
        run("eval", bench, "--encoder=shared-words", "--out=result")
    run("verify", "result", "--depth=inputs")
    assert "ranking is not what it gives" in run("verify", "result", "--depth=scores", code=1).out


def test_a_new_metric_is_one_row_and_leaves_stored_results_alone(bench, monkeypatch):
    before = ask("eval", bench, "--encoder=shared-words", "--out=result")
    monkeypatch.setitem(query.MEASURES, "depth", lambda top: 1 - top.found[-1][0] / top.k)
    (row,) = ask("show", "result", "--metric=depth@4")["rows"]
    assert row["value"] == ((1 - 1 / 4) + (1 - 2 / 4)) / 2
    assert "0.6250" in run("eval", bench, "--encoder=shared-words", "--metric=depth@4").out
    assert ask("eval", bench, "--encoder=shared-words")["result_id"] == before["result_id"]
    run("verify", "result")


def test_a_new_column_is_one_row_and_is_in_every_table(bench):
    ranked = columns.mean_of(lambda scored: len(scored.rankings()[0].pages))
    column = columns.Column("pages_ranked", "ranked", ranked, "{:.0f} pp".format)
    columns.COLUMNS.append(column)
    try:
        assert "4 pp" in run("eval", bench, "--encoder=shared-words", "--out=result").out
        for form in ("table", "markdown", "latex"):
            assert "4 pp" in run("show", "result", "--format", form).out
        assert "pages_ranked" in run("show", "result", "--format=csv").out
        assert ask("show", "result")["rows"][0]["pages_ranked"] == 4
        assert vdrfreeze.load("result").rows["pages_ranked"].to_pylist() == [4]
        run("report", "result", "--out=report.html")
        assert "4 pp" in Path("report.html").read_text()
    finally:
        columns.COLUMNS.remove(column)
