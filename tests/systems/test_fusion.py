"""Several systems from one `eval`, their fusion, and a signer who lies about its parents."""

import random
import shutil
from fractions import Fraction
from pathlib import Path

import pytest

from support import builders, toy
from support.command import ask, run
from support.results import Forger, lines
from vdrfreeze.formats.system import system_id

PAGES = [f"p{number}" for number in range(12)]
QUERIES = {"q1": "red barn", "q2": "blue sky", "q3": "green hill"}


@pytest.fixture
def bench():
    tables = {
        "corpus.csv": "corpus-id,image\n" + "".join(f"{page},{page}.png\n" for page in PAGES),
        "queries.csv": "query-id,query\n" + "".join(f"{q},{t}\n" for q, t in QUERIES.items()),
        "qrels.tsv": "query-id\tcorpus-id\tscore\nq1\tp1\t1\nq2\tp3\t1\nq3\tp9\t2\n",
    }
    return builders.write("bench", tables | {f"{page}.png": toy.png(page) for page in PAGES})


@pytest.fixture
def two(bench, encoder):
    """The arguments that evaluate two unlike encoders."""
    other = toy.write_package(Path("other"))
    prefix = ["--set", "other:queries.prefix=zebra "]
    return ["eval", bench, "--encoder", encoder, "--encoder", other, *prefix]


@pytest.fixture
def imported():
    numbers = random.Random(0)
    pages, queries = (
        {name: [[numbers.gauss(0, 1) for _ in range(8)]] for name in names}
        for names in (PAGES, QUERIES)
    )
    return builders.vectors("theirs", pages, queries)


def problems(path, *arguments, code):
    (verdict,) = ask("verify", path, *arguments, code=code)["results"]
    return " ".join(line for level in verdict["levels"] for line in level["problems"])


def test_each_encoder_gives_the_result_that_it_gives_alone(two, bench, encoder):
    first, second = ask(*two, "--out", "all")["results"]
    assert [first["path"], second["path"]] == ["all/toy", "all/other"]
    assert first["result_id"] == ask("eval", bench, "--encoder", encoder)["result_id"]
    alone = ask("eval", bench, "--encoder", "other", "--set", "queries.prefix=zebra ")
    assert second["result_id"] == alone["result_id"] != first["result_id"]
    assert second["run"]["computed"]["encoding_queries"] == len(QUERIES)


@pytest.mark.parametrize("method", ["rrf", "minmax"])
def test_a_fusion_is_the_weighted_sum_of_exact_shares(two, method):
    *parents, fused = ask(*two, "--fuse", method, "--weights", "3,1")["results"]
    assert [p["result_id"] for p in fused["parents"]] == [p["result_id"] for p in parents]
    assert lines(parents[0], "rankings") != lines(parents[1], "rankings")
    for ours, *theirs in zip(*(lines(r, "rankings") for r in (fused, *parents)), strict=True):
        expected = dict.fromkeys(PAGES, 0)
        for weight, ranking in zip((Fraction(3, 4), Fraction(1, 4)), theirs, strict=True):
            low, high = ranking["scores"][-1], ranking["scores"][0]
            for rank, page in enumerate(ranking["pages"], 1):
                scaled = Fraction(ranking["scores"][rank - 1] - low, high - low)
                expected[page] += weight * (Fraction(1, 60 + rank) if method == "rrf" else scaled)
        assert ours["pages"] == sorted(PAGES, key=lambda p: (expected[p], p), reverse=True)
        assert ours["scores"] == [round(expected[page] * 2**40) for page in ours["pages"]]
    sizes = [r["tasks"][0]["results"][0]["bytes"] for r in (fused, *parents)]
    assert sizes[0] == sizes[1] + sizes[2]


def test_a_fusion_follows_every_protocol_and_variant_and_crosses_the_air_gap(two, new_home, key):
    flags = ["--protocol=standard", "--protocol=vidore-legacy", "--variant=dedup", "--key", key]
    fused = ask(*two, "--fuse=rrf", "--name=hybrid", "--out=all", *flags)["results"][-1]
    assert fused["path"] == "all/hybrid"
    assert [len(task["results"]) for task in fused["tasks"]] == [2, 2]
    run("pack", fused["path"], "--vectors", "--out", "bundle.tar.zst")
    new_home()
    (verdict,) = ask("verify", "bundle.tar.zst", "--key=key.pub", "--depth=encoder")["results"]
    assert {task["max_inflation"] for task in verdict["sample"]["tasks"]} == {0}


def test_a_fusion_needs_every_page_whatever_the_sample(two):
    fused = ask(*two, "--fuse=rrf", "--index=full")["results"][-1]
    done = run("verify", fused["path"], "--depth=encoder", "--sample=1", "--json")
    assert "needs every page" in done.err
    (task,) = done.json["results"][0]["sample"]["tasks"]
    assert (task["pages"], task["pages_taken_out"]) == ([len(PAGES)] * 2, 0)
    assert task["at_least"] == fused["tasks"][0]["results"][0]["metrics"]["ndcg@10"]


def test_gc_keeps_what_the_parents_need_once_their_own_folders_are_gone(two):
    *parents, fused = ask(*two, "--fuse=rrf")["results"]
    for parent in parents:
        shutil.rmtree(parent["path"])
    run("store", "gc")
    run("verify", fused["path"], "--depth=encoder")


def test_a_fusion_with_an_imported_parent_counts_as_imported(bench, encoder, imported):
    arguments = ["eval", bench, "--encoder", encoder, "--embeddings", imported, "--index=full"]
    fused = ask(*arguments, "--fuse=rrf")["results"][-1]
    Path("policy.toml").write_text("allow_unpinned = true")
    assert "is imported" in problems(fused["path"], "--policy=policy.toml", code=1)
    run("verify", fused["path"], "--depth=scores")
    assert "parent theirs" in problems(fused["path"], "--depth=encoder", code=3)


def swap_parents(forger):
    forger.claims["parents"].reverse()
    forger.claims["encoder"]["settings"]["parents"].reverse()


def repeat_a_parent(forger):
    forger.claims["parents"][1] = forger.claims["parents"][0]
    described = forger.claims["encoder"]["settings"]["parents"]
    described[1] = described[0]


def name_another_system(forger):
    forger.claims["encoder"]["settings"]["parents"][1]["id"] = "sha256:" + "0" * 64


def drop_the_parents(forger):
    forger.claims["parents"] = []


def promote_the_last_page(forger):
    forger.rewrite("rankings", lambda rankings: rankings[0]["pages"].reverse())
    forger.mend_metrics()


def shrink(forger):
    forger.claims["tasks"][0]["results"][0] |= {"bytes": 12, "bytes_per_page": 1.0}


def raise_a_parents_metric(forger):
    forger.claims["parents"][0]["tasks"][0]["results"][0]["metrics"]["ndcg@10"] = 1.0


def test_a_signer_cannot_lie_about_the_parents(two, key):
    fused = ask(*two, "--fuse=rrf", "--weights=3,1", "--key", key)["results"][-1]
    lies = {
        swap_parents: "not the fusion of its parents",
        repeat_a_parent: "not the fusion of its parents",
        name_another_system: "parents 1 id",
        drop_the_parents: "a derived result has parents",
        promote_the_last_page: "not the fusion of its parents",
        shrink: "index and bytes",
        raise_a_parents_metric: "parent toy",
    }
    for lie, expected in lies.items():
        forger = Forger(shutil.copytree(fused["path"], lie.__name__), key)
        lie(forger)
        system = forger.claims["encoder"]
        system["id"] = system_id(system["settings"], [])
        forger.sign()
        assert expected in problems(forger.folder, "--key=key.pub", code=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--weights=1,2"], "Add --fuse"),
        (["--fuse=rrf", "--weights=1"], "2 systems, and 1 weight"),
        (["--fuse=rrf", "--weights=1,nan"], "weights cannot be"),
        (["--fuse=rrf", "--weights=0,1"], "weights cannot be"),
        (["--set=pages.nothing=1"], "none of the encoders takes"),
        (["--set=absent:queries.prefix=a"], "The systems are toy, other"),
    ],
)
def test_a_mistaken_line_up_is_refused_before_any_work(two, flags, message):
    assert message in " ".join(run(*two, *flags, code=2).err.split())
    assert not Path("manifests").exists()


def test_one_system_cannot_be_fused(bench, encoder):
    assert "two or more" in run("eval", bench, "--encoder", encoder, "--fuse=rrf", code=2).err
