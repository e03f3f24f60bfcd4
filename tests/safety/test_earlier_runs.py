"""`run` loses no result, replaces no baseline, and leaves nothing stale for `show` to rank."""

from pathlib import Path

import pytest

from support import builders, texts
from support.command import ask, run

HEAD = 'version = 1\nbenchmarks = ["./bench"]\n'
BM25 = '[systems.bm25]\nencoder = "bm25"\n'
MINE = '[systems.mine]\nrun = "mine.trec"\n'
PAGES = {"a": "red barn", "b": "blue sky"}


def experiment(systems, folder=".", query="red"):
    texts.beir(PAGES, {"q": query}, folder=f"{folder}/bench")
    files = {"trial.toml": HEAD + systems, "mine.trec": "q Q0 a 1 2 t\n"}
    return builders.write(folder, files) / "trial.toml"


def ranked(folder="manifests"):
    return sorted(row["name"] for row in ask("show", folder)["rows"])


def kept():
    return sorted(path.parent for path in Path().rglob(".superseded/*/manifest.dsse.json"))


@pytest.mark.parametrize("folder", ["legal", "."])
def test_another_experiment_of_the_same_name_loses_nothing(folder):
    first, _ = ask("run", experiment(BM25 + MINE, folder))["results"]
    noted = run("run", experiment(BM25, "hr", query="barn")).err
    (aside,) = kept()
    assert str(aside) in noted
    assert ask("verify", aside)["results"][0]["result_id"] == first["result_id"]
    assert ranked() == ["bm25", "mine"]


def test_a_removed_system_is_kept_and_is_not_ranked():
    run("run", experiment(BM25 + MINE))
    run("eval", "bench", "--encoder=bm25", "--set=pages.b=0", "--name=x", "--out=manifests/trial/x")
    noted = run("run", experiment(BM25)).err
    (folder,) = kept()
    assert str(folder) in noted
    run("verify", folder)
    assert ranked() == ["bm25", "x"]
    run("pack", "manifests/trial", "--out=bundle")
    run("run", experiment(BM25 + MINE))
    assert ranked() == ["bm25", "mine", "x"]


def test_what_a_failed_system_left_is_not_ranked():
    run("run", experiment(BM25 + MINE))
    Path("mine.trec").write_text("q Q0 a 1 not-a-score t\n")
    run("run", "trial.toml", code=2)
    assert ranked() == ["bm25"]
    assert len(kept()) == 1


def test_results_below_a_result_are_ranked_too():
    experiment(MINE)
    run("eval", "bench", "--encoder=bm25", "--name=older", "--out=r")
    run("run", "trial.toml", "--out=r")
    assert ranked("r") == ["mine", "older"]


def test_a_baseline_is_never_replaced_nor_set_aside():
    (shipped,) = ask("run", experiment(MINE))["results"]
    policy = (
        "allow_imported = true\nallow_unpinned = true\n"
        'baseline = { result = "manifests/trial/mine", max_regression = 0.005 }'
    )
    builders.write(".", {"policy.toml": policy})
    gated = 'policy = "policy.toml"\n'
    experiment(gated + MINE)
    Path("mine.trec").write_text("q Q0 b 1 2 t\n")
    assert "the baseline of policy.toml" in run("run", "trial.toml", code=2).err
    assert "fell from" in run("run", "trial.toml", "--out=candidate", code=1).out

    run("run", experiment(gated + MINE.replace("mine]", "next]")))
    assert ask("verify", shipped["path"])["results"][0]["result_id"] == shipped["result_id"]
    assert not kept()
