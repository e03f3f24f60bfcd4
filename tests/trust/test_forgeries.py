"""A signer with a trusted key lies about a result's structure. Each lie must end in exit 1."""

import json
import math
import shutil
from pathlib import Path

import pytest

from support import builders, gates, toy
from support.command import ask, run
from support.gates import LOCKED, gate
from support.results import Forger

FLOOR = 'floors = [{ at_least = 0.9, task = "acme" }]'
BOTH_VERSIONS = pytest.mark.parametrize("version", [1, 2])


@pytest.fixture
def acme(key):
    gates.write_family(easy=1, good=0.9, hard=0)


def fails(*options):
    return " ".join(run("verify", "result", "--key", "key.pub", *options, code=1).out.split())


@pytest.mark.parametrize(
    "parts",
    [
        [["acme/easy"]] * 30 + [["acme/good"], ["acme/hard"]],
        [["acme/easy"], ["acme/good", "acme/hard"]],
    ],
    ids=["repeated", "regrouped"],
)
def test_an_average_that_is_weighted_again(acme, parts):
    signed = gates.sign()
    metrics = {task["name"]: task["results"][0]["metrics"] for task in signed["tasks"]}
    forger = Forger("result", "key")
    mean = forger.claims["summary"]["acme"]
    mean["parts"] = parts
    mean["results"][0]["metrics"] = {
        name: math.fsum(math.fsum(metrics[t][name] for t in part) / len(part) for part in parts)
        / len(parts)
        for name in metrics["acme/easy"]
    }
    forger.sign()
    assert forger.claims["result_id"] == signed["result_id"]
    assert "acme: parts" in fails()


@BOTH_VERSIONS
def test_an_unpinned_task_with_the_averages_name(acme, version):
    gates.write_task("decoy", 1, "vectors/decoy")
    gates.sign("./acme", "./decoy")
    forger = Forger("result", "key")
    decoy = forger.claims["tasks"][-1]
    decoy["name"] = decoy["spec"]["name"] = "acme"
    forger.sign()
    assert "both a task and an average" in fails()
    del forger.claims["summary"]["acme"]
    forger.sign()
    assert "the result has a task of that name" in gate(LOCKED + FLOOR, 1, version=version)


def test_two_of_three_tasks(acme):
    lockfile = json.loads(Path("lockfiles/acme.lock.json").read_text())
    del lockfile["tasks"][2]
    Path("lockfiles/two.lock.json").write_text(json.dumps(lockfile))
    gates.sign("lockfiles/two.lock.json")
    assert "2 of 3 tasks of acme" in gate('tasks = ["acme"]', 1, version=1)

    forger = Forger("result", "key")
    forger.claims["summary"] = {"acme": forger.claims["summary"].popitem()[1] | {"expected": 2}}
    forger.sign()
    assert "acme/hard is missing" in gate(LOCKED + FLOOR, 1, version=1)
    assert "number of tasks of acme" in fails("--depth", "inputs", "--from", "acme")


@pytest.fixture
def impostor(key):
    """A small folder with the name of one of the catalog's tasks."""
    gates.write_task("small", 1, "vectors/vidore-v3/hr/en", pages=3, queries=2)
    toml = '[vidore-v3]\nlayout = "beir"\n[vidore-v3.tasks.hr.tasks.en]\n'
    return gates.sign(builders.write("small", {"benchmark.toml": toml}))


@pytest.mark.parametrize(
    "rule", ['tasks = ["vidore-v3/hr/en"]', 'floors = [{ at_least = 0, task = "vidore-v3/hr/en" }]']
)
def test_a_folder_that_borrows_a_catalog_name(impostor, rule):
    assert "is not the catalog's task" in gate(rule, 1, version=1)


def test_a_borrowed_name_is_marked_wherever_it_is_shown(impostor):
    marked = "vidore-v3/hr/en (not the catalog's)"
    assert impostor["tasks"][0]["borrowed_name"]
    evaluate = ["eval", "./small", *gates.SIGNING, "--index=mean", "--out", "result"]
    for command in (evaluate, ["compare", "result"], ["verify", "result", "--key", "key.pub"]):
        assert marked in run(*command).out
    assert ask("compare", "result")["borrowed_names"] == ["vidore-v3/hr/en"]
    for command in ("list", "inspect", "fetch"):
        assert marked in run(command, "./small").out
        assert ask(command, "./small")["tasks"][0]["borrowed_name"]
    assert not ask("list", "vidore-v3/hr/en")["tasks"][0]["borrowed_name"]
    run("export", "result", "--format", "mteb", "--out", "mteb")
    tasks = [path for path in Path("mteb").rglob("*.json") if path.name != "model_meta.json"]
    assert {"not-the-catalogs" in path.name for path in tasks} == {True}


def test_a_floor_that_is_met_only_under_the_protocol_that_the_signer_chose(acme):
    gates.sign("./acme", "--protocol", "mteb")
    floor = 'floors = [{ at_least = 0.1, task = "acme" }]'
    assert "under the protocol standard" in gate(LOCKED + floor, 1)
    assert "under the protocol standard" in gate(LOCKED + floor, 1, version=1)
    gate(LOCKED + floor.replace(" }", ', protocol = "mteb" }'), 0)


@BOTH_VERSIONS
def test_an_empty_rule_is_never_met(acme, version):
    gates.sign()
    empty = json.loads(Path("lockfiles/acme.lock.json").read_text()) | {"tasks": [], "groups": []}
    Path("empty.lock.json").write_text(json.dumps(empty))
    assert "not the empty string" in gate(LOCKED + 'encoder = ""', 1, version=version)
    assert "pins no task" in gate('lockfiles = ["empty.lock.json"]', 1, version=version)


def test_unleaked_that_drops_the_signers_own_choice_of_queries(encoder, key):
    run("fetch", builders.documents("acme"))
    for name, query in (("true", "red barn"), ("chosen", "blue sky")):
        builders.write(".", {f"{name}.csv": f"query\n{query}\n"})
        run(
            "leakage", "scan", "acme", "--train", f"{name}.csv", "--out", name, "--key", key, code=1
        )
    command = ["eval", "acme", "--encoder", encoder, "--key", key, "--out", "result", "--leakage"]
    audits = LOCKED + 'leakage_audits = ["true"]'
    true_change = ask(*command, "true")["tasks"][1]["change"]
    assert "which queries leaked" not in gate(audits, 0)
    forger = Forger("result", key)
    forger.claims["tasks"][1]["change"]["queries"].append("2")
    forger.sign()
    assert "drops other queries than its audit" in fails()

    run(*command, "chosen")
    assert "leakage_audits does not name" in gate(audits, 1)
    assert "leakage_audits does not name" in gate(LOCKED, 1)
    assert "leakage_audits does not name" in gate(LOCKED, 1, version=1)
    forger = Forger("result", key)
    forger.claims["tasks"][1]["change"]["audit"] = true_change["audit"]
    forger.sign()
    assert "drops other queries than its audit" in gate(audits, 1)
    forger.claims["tasks"][1]["change"] = true_change
    forger.sign()
    assert "query 1 was left out" in gate(audits, 1, "--depth", "inputs")


def invent_official_counts():
    forger = Forger("result", "key")
    task = forger.claims["tasks"][0]
    invented = task["counts"]["local"] | {"source": "the makers"}
    task["counts"]["official"] = task["spec"]["official"] = invented
    forger.sign()


def test_invented_official_counts_of_the_users_own_benchmark(acme):
    gates.sign()
    invent_official_counts()
    assert "- the official counts" in run("verify", "result", "--key", "key.pub").out
    assert "official counts than its lockfile" in gate(LOCKED, 1)
    assert "official is signed as" in fails("--depth", "inputs", "--from", "acme")


def test_invented_official_counts_of_a_catalog_task(key):
    builders.write(".", {"run.trec": "0 Q0 pump-manual.pdf#page=1 1 1 mine\n"})
    run("score", "demo", "--run", "run.trec", "--key", key, "--out", "result")
    invent_official_counts()
    assert "the catalog's counts" in fails()


def test_a_removed_finding(encoder, key):
    bench = builders.documents(questions=builders.QUESTIONS + "red barn,a.pdf,1\n")
    run("eval", bench, "--encoder", encoder, "--key", key, "--out", "result")
    forger = Forger("result", key)
    forger.claims["tasks"][0]["findings"] = []
    forger.sign()
    assert "and findings" in run("verify", "result", "--key", "key.pub").out
    assert "the finding repeated-queries is signed with 0" in fails("--depth", "inputs")


@pytest.mark.parametrize("name", ["acme", "renamed"])
def test_a_description_that_keeps_few_of_the_pages(encoder, key, name):
    true = builders.write(builders.documents("true/acme"), {"hard.pdf": toy.pdf(*"abcdef")})
    toml = f'[{name}]\nlayout = "documents"\nfiles = {{ documents = ["?.pdf"] }}\n'
    builders.write(shutil.copytree(true, "acme"), {"benchmark.toml": toml})
    run("eval", "./acme", "--encoder", encoder, "--key", key, "--out", "result")
    shown = run("verify", "result", "--key", "key.pub", "--depth", "inputs").out
    assert "- which tasks, files and rows make the benchmark" in shown
    assert "hard.pdf is left out" in fails("--depth", "inputs", "--from", true)
