"""What each version of each format stored must open in every release. Never rewrite the samples."""

import json
import re
import shutil
from pathlib import Path

import pytest

from support import builders, library, results, toy, writer
from support.command import ask, run

SAMPLES = builders.SAMPLES / "1"


@pytest.fixture(autouse=True)
def samples(tmp_path):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)


def signed_id(result):
    return ask("verify", result, "--key", "signer.pub")["results"][0]["result_id"]


def test_a_store_a_lockfile_and_a_package_still_give_their_result():
    shutil.rmtree("documents")
    result = ask("eval", "lockfiles/documents.lock.json", "--encoder", "encoder", "--offline")
    assert result["result_id"] == signed_id("result")


def test_the_same_vectors_still_give_the_same_id():
    indexes = ["full", "full:d=8", "hac:k=32", "hac:d=8,k=4", "hac:k=4,w=0"]
    options = [f"--index={index}" for index in indexes]
    result = ask("eval", "imported", "--embeddings", "imported-vectors", *options)
    assert result["result_id"] == signed_id("imported-result")


def test_a_bundle_with_every_kind_of_variant_passes_its_policy_once_that_is_upgraded(new_home):
    new_home()
    run("unpack", "bundle.tar.zst")
    refused = run("verify", "manifests/variants", "--policy=policy.toml", code=1).out
    assert "leakage_audits" in refused
    with Path("policy.toml").open("a") as policy:  # the upgrade step, on a copy of the sample
        policy.write('leakage_audits = ["audit"]\nallow_unpinned = true\n')
    (verdict,) = run(
        "verify",
        "manifests/variants",
        "--policy",
        "policy.toml",
        "--depth",
        "scores",
        "--json",
        code=None,
    ).json["results"]
    unpassed = {
        level["depth"]: level["problems"]
        for level in verdict["levels"]
        if level["status"] != "passed"
    }
    assert unpassed.pop("inputs", ["renderer drift"])[0].startswith("renderer drift")
    assert unpassed == {"encoder": []}


def test_a_bundle_without_data_still_meets_a_policy_of_version_2(new_home):
    new_home()
    gate = builders.SAMPLES / "2" / "gate"
    command = ["verify", gate / "no-data.tar.zst", "--policy", gate / "policy.toml"]
    assert "the store lacks 3 files" in run(*command, code=3).out
    done = run(*command, "--from", "documents", "--from", "encoder", code=None)
    assert done.code == 0 or "renderer drift" in done.out, done.out


@pytest.mark.parametrize(
    ("result", "depth"), [("result", "encoder"), ("imported-result", "scores")]
)
def test_the_results_still_verify_as_deep_as_they_can(result, depth):
    # These results leave the list of their queries' vectors to the store, where eval puts it.
    run("eval", "imported", "--embeddings", "imported-vectors")
    run("eval", "documents", "--encoder", "encoder")
    done = run("verify", result, "--key", "signer.pub", "--depth", depth, code=None)
    assert done.code == 0 or "renderer drift" in done.out, done.out


def test_a_blocklist_an_audit_and_marked_answers_still_hold():
    run("verify", "audit", "--key", "second.pub")
    run("verify", "answers-result", "--key", "second.pub", "--depth", "inputs", "--from", ".")
    builders.write("train", {"page.pdf": toy.pdf("b1"), "t.csv": Path("train.csv").read_text()})
    matches = ask("leakage", "scan", "blocklist.json", "--train", "train", code=1)["matches"]
    assert {match["test_id"] for match in matches} >= {"b.pdf#page=1", "1"}


@pytest.fixture
def line_up(tmp_path, monkeypatch, new_home):
    """An experiment of BM25, late interaction, a fusion and a reranker, with what it gave."""
    shutil.copytree(builders.SAMPLES / "2", tmp_path / "2")
    monkeypatch.chdir(tmp_path / "2" / "line-up")
    new_home()


def test_a_reranked_fusion_and_the_newer_indexes_still_verify(line_up):
    copies = ["--from=texts", "--from=../encoders/colbert", "--from=../encoders/cross-encoder"]
    verdicts = ask("verify", "results.tar.zst", "--key=signer.pub", "--depth=encoder", *copies)
    assert len(verdicts["results"]) == 2


def test_an_experiment_still_runs_and_its_exported_index_still_ranks_alike(line_up):
    _, late, _, _ = ask("run", "trial.toml")["results"]
    imported = ask("eval", "texts", "--embeddings=index", "--index=full")
    pooled = results.lines(late, "rankings", score=1)
    assert [line["pages"] for line in results.lines(imported, "rankings")] == [
        line["pages"] for line in pooled
    ]


def test_a_models_pins_still_hold(line_up, hub):
    pins = {"st-maker-model/model.toml": Path("model.toml").read_text()}
    builders.write("lockfiles/encoders", pins)
    hub.repositories["maker/model"] = library.model_files(modality="text")
    run("encoder", "check", "st:maker/model", "--python", library.interpreter())
    assert Path("lockfiles/encoders", *pins).read_text() == Path("model.toml").read_text()


def test_text_with_joins_and_its_result_still_verify(new_home):
    new_home()
    folder = builders.SAMPLES / "3"
    run("verify", folder / "result.tar.zst", "--key", folder / "signer.pub", "--depth=encoder")


@pytest.fixture
def labelled(tmp_path, monkeypatch, new_home):
    """A folder with a model's and a person's grades, and what was made of it."""
    shutil.copytree(builders.SAMPLES / "4", tmp_path / "4")
    monkeypatch.chdir(tmp_path / "4")
    new_home()


def test_results_with_chunks_served_models_and_a_models_labels_still_verify(labelled):
    verdicts = ask("verify", "results.tar.zst", "--key=signer.pub", "--depth=inputs")["results"]
    assert len(verdicts) == 5
    run("unpack", "results.tar.zst")
    run("verify", "manifests/reranked", "--key=signer.pub", "--depth=scores")
    run("verify", "manifests/chunks", "--key=signer.pub", "--depth=encoder")
    assert all(row["model_labelled"] for row in ask("show", "manifests")["rows"])


def test_judgments_a_pool_to_label_a_service_and_an_exported_hybrid_still_open(labelled, server):
    server.routes["/search"] = lambda _: {"hits": [{"file": "a.pdf", "page": 1}]}
    service = re.sub(r"http://[\d.:]+", server.url, Path("live.toml").read_text())
    Path("live.toml").write_text(service)
    run("score", "docs", "--service=live.toml", "--allow-host", server.host)
    judged = ask("judge", "pool", "--from=docs", "--set=reads=text", *writer.serve(server))
    assert judged["tasks"][0]["path"] == "docs/judgments.csv"
    run("unpack", "results.tar.zst")
    run("export", "manifests/hybrid", "--format=vectors", "--out=again")
    then, now = (json.loads(Path(one, "system.json").read_text()) for one in ("index", "again"))
    assert then.items() <= now.items()
