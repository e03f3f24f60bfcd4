"""Each rule of a policy of version 2, and the warnings of version 1."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import msgspec
import pytest

from support import builders, gates, toy
from support.command import ask, run
from support.gates import LOCKED, gate
from vdrfreeze.formats.policy import Policy


@pytest.fixture
def imported(key):
    gates.write_family(easy=1, good=0.9)
    return gates.sign()


@pytest.fixture
def encoded(encoder, key):
    run("fetch", builders.documents("acme"))
    command = ["eval", "./acme", "--encoder", encoder, "--index", "full", "--dpi", 144]
    return ask(*command, "--key", key, "--out", "result")


def test_only_pinned_tasks_pass_unless_that_is_waived(imported):
    shown = gate(LOCKED + 'tasks = ["acme"]\nfloors = [{ at_least = 0.9, task = "acme" }]', 0)
    assert "every rule is met" in shown
    assert "which tasks, files and rows" not in shown
    assert "warning" not in shown
    gates.write_task("extra", 1, "vectors/extra")
    gates.sign("./acme", "./extra")
    assert "no lockfile of the policy pins extra" in gate(LOCKED, 1)
    assert "which tasks, files and rows" in gate(LOCKED + "allow_unpinned = true", 0)
    assert "accepts tasks that no lockfile pins" in gate(LOCKED, 0, version=1)


def test_a_ceiling_is_held_to_sizes_that_were_worked_out_again(imported, new_home):
    ceiling = LOCKED + 'ceilings = [{{ at_most = {}, task = "acme", index = "{}" }}]'
    assert "scores passed" in gate(ceiling.format(64, "full"), 0)
    assert "64 bytes a page > 63" in gate(ceiling.format(63, "full"), 1)
    assert "has no size for mean" in gate(ceiling.format(64, "mean"), 1)
    new_home()
    assert "every rule is met" not in gate(ceiling.format(64, "full"), 3)


@pytest.mark.parametrize(("signal", "code"), [(0, 1), (0.42, 0)])
def test_a_regression_fails_only_if_it_is_significant(key, signal, code):
    gates.write_family(one=1)
    gates.sign(out="shipped")
    gates.write_task("acme/one", signal, "vectors/acme/one")
    gates.sign()
    baseline = LOCKED + 'baseline = {{ result = "{}", {} }}'
    shown = gate(baseline.format("shipped", "significance = 0.05"), code)
    assert ("significant by the paired test" in shown) == bool(code)
    assert "fell from" in gate(baseline.format("shipped", "max_regression = 0"), 1)
    gate(baseline.format("result", "significance = 0.05"), 0, result="shipped")


def test_a_baseline_and_an_audit_need_as_many_signers_as_the_result(encoded, encoder):
    builders.write(".", {"train.csv": "query\nsomething else\n"})
    run("leakage", "scan", "acme", "--train", "train.csv", "--out", "audit", "--key", "key")
    run("eval", "./acme", "--encoder", encoder, "--index=full", "--key", "key", "--out", "shipped")
    run("keygen", "reviewer")
    run("sign", "result", "--key", "reviewer")
    two = LOCKED + 'keys = ["key.pub", "reviewer.pub"]\nthreshold = 2\n'
    baseline = two + 'baseline = { result = "shipped", max_regression = 0 }'
    audit = two + 'clean_audits = ["audit"]\n'
    for name, rules in (("shipped", baseline), ("audit", audit)):
        assert f"{name}: 2 trusted keys must sign, and 1 did" in gate(rules, 1)
        assert "with one signature" in gate(rules, 0, version=1)
    gate(baseline.replace(" }", ", threshold = 1 }"), 0)
    gate(audit + "audit_threshold = 1", 0)
    run("sign", "shipped", "--key", "reviewer")
    gate(baseline, 0)


def test_the_encoder_is_run_unless_that_is_waived(encoded, new_home):
    rule = LOCKED + f'encoder = "{encoded["encoder"]["id"]}"\n'
    assert "encoder passed" in gate(rule, 0)
    new_home()
    shown = gate(rule, 3)
    assert "the policy needs the depth encoder" in shown
    assert "every rule is met" not in shown
    assert "which system made the vectors" in gate(rule + "allow_stated_encoder = true", 0)
    assert "accepts an encoder that was not run" in gate(rule, 0, version=1)


def test_the_rules_on_the_sample(encoded):
    assert "2 of 3" in gate(LOCKED + "sample = 2", 0, "--sample", 1)
    assert "everything was encoded again" in gate(LOCKED + 'sample = "all"', 0, "--sample", 1)
    assert "sample more" in gate(LOCKED + "max_inflation = 0.01", 1, "--sample", 1)
    assert "8 of 8 pages and queries to the bit" in gate(LOCKED + "max_inflation = 0", 0)
    assert "encoder passed" in gate(LOCKED + "exact_vectors = true", 0)


def test_a_policy_is_not_met_by_checking_some_of_the_tasks(imported):
    shown = gate(LOCKED + 'depth = "scores"', 3, "--task", "acme/easy")
    assert "for every task, and that was not reached" in shown


@pytest.mark.parametrize(
    "rule",
    [
        "sample = 0",
        "max_inflation = 5",
        'baseline = { result = "shipped" }',
        'ceilings = [{ at_most = 1, index = "fulll" }]',
        "floors = [{ at_least = nan }]",
    ],
)
def test_a_mistaken_rule_is_refused(key, rule):
    assert "error" in gate(rule, 2)


def test_the_repositorys_own_policy_is_met():
    manifests = builders.ROOT / "manifests"
    assert "version = 2" in Path(manifests, "policy.toml").read_text()
    done = run("verify", manifests / "demo", "--policy", manifests / "policy.toml", code=None)
    assert done.code == 0 or "renderer drift" in done.out, done.out


def documented(language):
    page = (builders.ROOT / "docs" / "release-gate.md").read_text()
    return re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1]


def test_the_documented_policy_has_every_rule():
    document = tomllib.loads(documented("toml"))
    assert msgspec.convert(document, Policy).is_strict
    assert set(document) == set(Policy.__struct_fields__)


def test_the_documented_workflow_passes_on_two_machines(key, new_home, monkeypatch):
    toy.write_package(Path("model"))
    run("fetch", builders.documents("acme"))
    rules = f'version = 2\nkeys = ["key.pub"]\nsample = 32\n{LOCKED}'
    builders.write(".", {"policy.toml": rules})
    monkeypatch.setenv("VDRFREEZE_SIGNING_KEY", Path(key).read_text())
    for job, steps in enumerate(documented("yaml").split("  gate:\n")):
        new_home(f"machine-{job}")
        shutil.rmtree("candidate", ignore_errors=True)
        for command in re.findall(r"run: vdrfreeze (.*)", steps):
            run(*shlex.split(command.replace("$GITHUB_STEP_SUMMARY", "summary.md")))
    assert "everything was encoded again" in Path("summary.md").read_text()
