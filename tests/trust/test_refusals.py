"""Manifests that no honest run writes, and rules that name what is not there. None may pass."""

import json
import shutil
from pathlib import Path

import pytest

from support import builders, gates
from support.command import run
from support.gates import LOCKED, gate
from support.results import Forger


def first_task(forger):
    return forger.claims["tasks"][0]


def first_score(forger):
    return first_task(forger)["results"][0]


def assert_refused(result, lies):
    """Each lie is told in a copy of the result, and must fail with the words that name it."""
    for number, (words, lie) in enumerate(lies.items()):
        forger = Forger(shutil.copytree(result, f"lie-{number}"), "key")
        lie(forger)
        forger.sign(mend_id=False)
        assert words in run("verify", forger.folder, "--key", "key.pub", code=1).out


@pytest.fixture
def acme(key):
    gates.write_family(easy=1, hard=0)
    gates.sign()


def test_a_retrieval_result_that_contradicts_itself(acme):
    def as_variant(forger):
        first_task(forger)["variant"] = "dedup"
        first_task(forger)["counts"]["official"] = {"queries": 16, "source": "ours"}

    def repeat_a_page(rankings):
        rankings[0]["pages"][1] = rankings[0]["pages"][0]

    def invent_a_page(rankings):
        rankings[0]["pages"][0] = "elsewhere"

    lies = {
        "has no scores": lambda f: first_task(f)["results"].clear(),
        "two tasks have one name": lambda f: f.claims["tasks"].append(first_task(f)),
        "two scores for one index": lambda f: first_task(f)["results"].append(first_score(f)),
        "official counts as its own": as_variant,
        "the protocol is unknown": lambda f: first_score(f).update(protocol="mine"),
        "the judgments are empty": lambda f: f.rewrite("judgments", list.clear),
        "no signed file has": lambda f: first_score(f)["digests"].update(pool="0" * 64),
        "ranks a page twice": lambda f: f.rewrite("rankings", repeat_a_page),
        "not in the pool": lambda f: f.rewrite("rankings", invent_a_page),
        "a query is ranked twice": lambda f: f.rewrite("rankings", lambda r: r.append(r[0])),
        "does not know": lambda f: f.statement.update(predicateType="urn:another:thing"),
    }
    assert_refused("result", lies)


def test_scored_answers_that_contradict_themselves(key):
    lies = {
        "has no scores": lambda f: first_task(f)["results"].clear(),
        "two tasks have one name": lambda f: f.claims["tasks"].append(first_task(f)),
    }
    assert_refused(builders.SAMPLES / "1/answers-result", lies)


def test_a_fusion_whose_parent_is_not_of_its_task(key):
    gates.write_task("bench", 1, "vectors")
    systems = 'a.embeddings = "vectors"\nb.embeddings = "vectors"\nboth.fuse = ["a", "b"]'
    Path("t.toml").write_text(f'version = 1\nbenchmarks = ["./bench"]\n[systems]\n{systems}')
    run("run", "t.toml", "--key", key)

    def parents_task(forger):
        return forger.claims["parents"][0]["tasks"][0]

    lies = {
        "has no bench under standard": lambda f: parents_task(f).update(name="other"),
        "a parent was scored on other data": lambda f: parents_task(f)["files"].pop("qrels"),
        "no vectors of its own": lambda f: first_score(f).update(vectors=1),
    }
    assert_refused("manifests/t/both", lies)


def test_rules_that_name_what_is_not_there(acme):
    baseline = LOCKED + 'baseline = {{ result = "{}", max_regression = 0, metrics = ["{}"] }}'
    assert "there is no metric" in gate(baseline.format("result", "ndcg@101"), 1)
    run("eval", "./acme", *gates.SIGNING, "--index=mean", "--out=wider")
    assert "is in the baseline, and missing here" in gate(baseline.format("wider", "ndcg@10"), 1)
    assert "Give the folder of a `leakage scan`" in gate(LOCKED + 'clean_audits = ["wider"]', None)

    builders.write(".", {"train.csv": "query\nsomething else\n"})
    run("leakage", "scan", "./acme", "--train", "train.csv", "--out", "audit", "--key", "key")
    assert "has no +unleaked task" in gate(LOCKED + 'leakage_audits = ["audit"]', 1)
    assert "a policy needs a result of eval" in gate("", 1, result="audit")


def test_an_average_that_no_lockfile_defines(acme):
    floor = 'floors = [{ at_least = 0.9, task = "acme" }]\n'
    assert "acme, full: ndcg@10 0." in gate(floor, 1, version=1)
    lockfile = json.loads(Path("lockfiles/acme.lock.json").read_text())
    del lockfile["tasks"][1]
    builders.write(".", {"listed.lock.json": json.dumps(lockfile)})
    builders.write(".", {"one.lock.json": json.dumps(lockfile | {"groups": []})})
    shown = gate('lockfiles = ["one.lock.json"]\n' + floor, 1, version=1)
    assert "averages tasks that the lockfiles do not pin" in shown
    gates.sign("one.lock.json")
    shown = gate('lockfiles = ["listed.lock.json"]\ntasks = ["acme"]', 1)
    assert "the lockfile's acme also has acme/hard" in shown
