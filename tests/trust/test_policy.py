"""Each rule of a policy, which means the same in every version."""

import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import msgspec
import pytest
import yaml

from support import builders, gates, toy
from support.command import ask, run
from support.gates import LOCKED, gate
from vdrfreeze.formats.policy import Baseline, Policy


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
    assert "no lockfile of the policy pins extra" in gate(LOCKED, 1, version=1)
    Path("policy.toml").write_text('keys = ["key.pub"]\nallow_imported = true')
    assert "allow_unpinned" in run("verify", "result", "--policy=policy.toml", code=1).out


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
        assert "2 trusted keys must sign" in gate(rules, 1, version=1)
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
    assert "the policy needs the depth encoder" in gate(rule, 3, version=1)


def test_a_policy_encodes_everything_unless_it_sets_a_sample(encoded):
    everything = "everything was encoded again, 8 of 8 pages and queries to the bit"
    for rule in (
        'depth = "encoder"',
        'sample = "all"',
        "max_inflation = 0",
        "exact_vectors = true",
    ):
        assert everything in gate(LOCKED + rule, 0, "--sample", 1)
    assert everything in gate(LOCKED, 0, "--depth=encoder")
    assert everything in gate(LOCKED + "sample = 1", 0, "--sample=all")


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


@pytest.mark.parametrize("text", ["", "# to do", "version = 2"])
def test_an_empty_policy_is_refused(imported, text):
    Path("policy.toml").write_text(text)
    assert "is empty" in run("verify", "result", "--policy=policy.toml", code=2).err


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
    msgspec.convert(document, Policy)
    assert set(document["baseline"]) == set(Baseline.__struct_fields__)
    assert set(document) == set(Policy.__struct_fields__)


def test_the_documented_workflow_passes_on_two_machines(key, new_home, monkeypatch):
    toy.write_package(Path("model"))
    run("fetch", builders.documents("acme"))
    builders.write("base", {"policy.toml": f'keys = ["key.pub"]\ndepth = "encoder"\n{LOCKED}'})
    for name in ("lockfiles", "acme"):
        shutil.copytree(name, f"base/{name}")
    shutil.copy("key.pub", "base")
    shutil.copytree("model", "change/model")
    monkeypatch.setenv("VDRFREEZE_SIGNING_KEY", Path(key).read_text())
    jobs = yaml.safe_load(documented("yaml"))["jobs"]
    for name, job in jobs.items():
        new_home(f"machine-{name}")
        shutil.rmtree("candidate", ignore_errors=True)
        for command in (step.get("run", "") for step in job["steps"]):
            if command.startswith("vdrfreeze "):
                run(*shlex.split(command.replace("$GITHUB_STEP_SUMMARY", "summary.md"))[1:])
    assert "everything was encoded again" in Path("summary.md").read_text()


@pytest.mark.parametrize("outcome", ["success", "failure", "skipped", "cancelled"])
def test_the_documented_gate_runs_and_fails_unless_scoring_succeeded(outcome):
    job = yaml.safe_load(documented("yaml"))["jobs"]["gate"]
    assert job["if"] == "always()"
    script = job["steps"][0]["run"].replace("${{ needs.score.result }}", outcome)
    assert (subprocess.run(["sh", "-ec", script]).returncode == 0) == (outcome == "success")
