"""`rerun` and --dry-run."""

import shutil
from collections import namedtuple
from pathlib import Path

import pytest

import vdrfreeze
from support import builders, toy
from support.command import ask, run
from support.results import Forger, metrics
from vdrfreeze.models.encoding import EncodePages


def stored_files():
    found = [*Path("home").rglob("*"), *Path().glob("lockfiles"), *Path().glob("manifests")]
    return {path for path in found if path.is_file() and not {"leases", "tmp"} & {*path.parts[:3]}}


def text_bench():
    pdf = builders.text_pdf("red barn", "blue sky", "green hill")
    questions = "query,document,pages\nred barn,a.pdf,1\nblue sky,a.pdf,2\n"
    return builders.write("bench", {"a.pdf": pdf, "questions.csv": questions})


def test_a_fusion_is_repeated_with_its_parents_from_the_manifest_alone(encoder, new_home):
    flags = ["--protocol=standard", "--protocol=mteb", "--variant=dedup", "--dpi=50"]
    line_up = ["--encoder", encoder, "--encoder=bm25", "--fuse=minmax", "--weights=1,2"]
    sweep = ["--index=full:bits=8/1", "--set=queries.prefix=zebra "]
    fused = ask("eval", text_bench(), *line_up, *sweep, *flags)["results"][-1]
    assert run("rerun", fused["path"]).out.splitlines()[-1] == "same id"
    new_home()
    assert "--from" in run("rerun", fused["path"], code=3).err
    assert ask("rerun", fused["path"], "--from", encoder)["same_id"]


def test_it_uses_no_cached_step_and_says_what_differs(encoder, monkeypatch):
    result = ask("eval", builders.documents(), "--encoder", encoder, "--index=full")
    before = stored_files()
    honest = EncodePages.run

    def negated(*arguments):
        return (page._replace(vectors=-page.vectors) for page in honest(*arguments))

    monkeypatch.setattr(EncodePages, "run", negated)
    repeated = ask("rerun", result["path"], code=1)
    assert stored_files() == before
    differences = "\n".join(repeated["differences"])
    assert "5 of 5 pages have other vectors" in differences
    assert "pixels" not in differences
    assert f"nDCG@10 was {metrics(result)['ndcg@10']:.4f} and is " in differences
    assert "3 of 3 queries have another top 10" in run("rerun", result["path"], code=1).out


def test_a_forged_ranking_is_not_repeated(encoder, key):
    result = ask("eval", builders.documents(), "--encoder", encoder, "--index=full", "--key", key)
    forger = Forger(result["path"], key)
    forger.rewrite("rankings", lambda rankings: rankings[0]["pages"].reverse())
    forger.mend_metrics()
    forger.sign()
    assert "1 of 3 queries have another top 10" in run("rerun", result["path"], code=1).out


def test_an_import_is_repeated_from_its_own_files():
    vectors = ask(*builders.random_vectors())
    builders.write("runs", {"mine.trec": "q0 Q0 p0 1 2.0 x\nq1 Q0 p1 1 2.0 x\n"})
    ranked = ask("score", "bench", "--run", "runs/mine.trec")
    assert ask("rerun", vectors["path"])["same_id"]
    assert "--from" in run("rerun", ranked["path"], code=3).err
    assert ask("rerun", ranked["path"], "--from", "runs")["same_id"]


def test_a_python_object_cannot_be_repeated():
    result = vdrfreeze.evaluate(builders.documents(), toy.Mine(), progress=False)
    assert "Python object" in run("rerun", result["path"], code=3).err


def work(found):
    return [(one["forecast"]["pages"], one["forecast"]["queries"]) for one in found["systems"]]


def test_a_dry_run_counts_only_what_the_cache_lacks_and_changes_nothing(encoder):
    command = ["eval", builders.documents(), "--encoder", encoder]
    assert work(ask(*command, "--dry-run")) == [(5, 3)]
    assert not stored_files()
    run(*command)
    before = stored_files()
    assert work(ask(*command, "--dry-run")) == [(0, 0)]
    questions = builders.QUESTIONS + "grey road,c.pdf,1\n"
    builders.write("bench", {"c.pdf": toy.pdf("c1", "c2"), "questions.csv": questions})
    assert "toy: up to 2 pages, 1 query" in run(*command, "--dry-run").out
    assert stored_files() == before
    computed = ask(*command)["run"]["computed"]
    assert (computed["encoding_pages"], computed["encoding_queries"]) == (2, 1)


def test_a_dry_run_of_an_experiment_lists_its_downloads_and_makes_none(hub):
    text = """version = 1
        benchmarks = ["demo"]
        systems.lexical.encoder = "bm25"
        systems.dense.encoder = "dense-minilm"
        systems.both.fuse = ["lexical", "dense"]"""
    Path("trial.toml").write_text(text)
    found = ask("run", "trial.toml", "--dry-run")
    (download,) = found["downloads"]
    assert "MiniLM" in download["source"]
    assert 80e6 < download["bytes"] < found["disk_bytes"]
    (pages, _), (also_pages, queries), nothing = work(found)
    assert (pages, queries, nothing) == (also_pages, 20, (0, 0))
    assert not hub.requests
    assert not stored_files() and not Path("lockfiles").exists()


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_a_run_that_cannot_fit_says_so_before_any_work(encoder, monkeypatch, flags):
    usage = namedtuple("usage", "free")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage(300_000))
    outcome = run("eval", builders.documents(), "--encoder", encoder, *flags, "--verbose", code=3)
    assert "300.0 kB free" in outcome.out + outcome.err
    assert "Rendering" not in outcome.err
