"""The release policy, second signatures, and the kinds of key."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import jsonschema
import msgspec
import pytest
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from support import builders, results
from support.command import ask, run
from support.results import Forger
from vdrfreeze.formats.manifest import Manifest

DOCS = builders.ROOT / "docs"


@pytest.fixture
def result(encoder, key):
    run("fetch", builders.documents())
    return ask("eval", "bench", "--encoder", encoder, "--key", key, "--out", "result")


def gate(rules, code, result="result"):
    keys = "" if "keys" in rules else 'keys = ["key.pub"]\n'
    unpinned = "" if "lockfiles" in rules else "allow_unpinned = true\n"
    Path("policy.toml").write_text(keys + unpinned + rules)
    done = run("verify", result, "--policy", "policy.toml", code=code)
    return done.out + done.err


def test_a_policy_that_is_met(result):
    shutil.copytree("result", "baseline")
    rules = f"""
        depth = "scores"
        tasks = ["bench"]
        lockfiles = ["lockfiles/bench.lock.json"]
        encoder = "{result["encoder"]["id"]}"
        floors = [{{ index = "hac", at_least = {results.metrics(result)["ndcg@10"]} }}]
        baseline = {{ result = "baseline", max_regression = 0 }}
    """
    assert re.search(r"encoder +passed.*\n +policy +passed", gate(rules, 0))


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("threshold = 2", "2 trusted keys must sign"),
        ('tasks = ["vidore-v3/hr"]', "vidore-v3/hr/fr is missing"),
        ('encoder = "sha256:00"', "not sha256:00"),
        ("floors = [{ at_least = 0.999 }]", "< 0.999"),
        ('floors = [{ at_least = 0, metric = "ndgc@10" }]', "has no ndgc@10"),
        ('floors = [{ at_least = 0, task = "other" }]', "the task other is missing"),
        ('floors = [{ at_least = 0, index = "mean" }]', "for mean"),
    ],
)
def test_each_rule_can_fail(result, rule, cause):
    assert cause in gate(rule, 1)


@pytest.mark.parametrize("rule", ["treshold = 2", "floors = [{ at_least = 60 }]", "version = 3"])
def test_a_mistaken_policy_is_refused(result, rule):
    assert "policy.toml" in gate(rule, 2)


def test_other_data_or_settings_than_the_lockfiles_fail(result, encoder):
    run("eval", "bench", "--encoder", encoder, "--key", "key", "--out", "result", "--dpi", 72)
    assert "than its lockfile" in gate('lockfiles = ["lockfiles/bench.lock.json"]', 1)


def test_signing_is_advised_for_a_strangers_baseline_and_never_for_a_changed_one(result, encoder):
    run("keygen", "other")
    run("eval", "bench", "--encoder", encoder, "--key=other", "--out=theirs")
    said = " ".join(gate('baseline = { result = "theirs", max_regression = 0 }', 1).split())
    assert "theirs, which the policy names" in said and "vdrfreeze sign" in said

    shutil.copytree("result", "trusted")
    next(Path("trusted").glob("rankings-*")).write_text("{}")
    said = " ".join(gate('baseline = { result = "trusted", max_regression = 0 }', 1).split())
    assert "trusted, which the policy names" in said and "vdrfreeze sign" not in said


def test_a_regression_fails_and_so_does_a_baseline_on_other_data(result, encoder):
    command = ["eval", "bench", "--encoder", encoder, "--key", "key", "--out", "other"]
    other = ask(*command, "--set", "queries.prefix=zzzzzzzz")
    worse, better = sorted([result, other], key=lambda r: results.metrics(r)["ndcg@10"])
    rule = 'baseline = {{ result = "{}", max_regression = 0.001 }}'
    assert "ndcg@10 fell from" in gate(rule.format(better["path"]), 1, worse["path"])
    gate(rule.format(worse["path"]), 0, better["path"])
    builders.documents(questions=builders.QUESTIONS + "easy,a.pdf,1\n")
    run(*command)
    assert "other data than the baseline" in gate(rule.format("result"), 1, "other")


def test_imported_and_partial_runs_fail_unless_allowed(result):
    Path("run.trec").write_text("0 Q0 a.pdf#page=1 1 2.5 mine\n")
    run("score", "bench", "--run", "run.trec", "--key", "key", "--out", "result")
    assert "is imported" in gate("allow_partial = true", 1)
    assert "2 queries of bench have no ranking" in gate("allow_imported = true", 1)
    gate("allow_partial = true\nallow_imported = true", 0)


def test_two_distinct_keys_meet_a_threshold_and_one_key_twice_does_not(result):
    run("keygen", "second", "--type", "p256")
    shutil.copy("key.pub", "again.pub")
    rules = (
        f'threshold = 2\nkeys = ["key.pub", "again.pub", """{Path("second.pub").read_text()}"""]'
    )
    assert ask("sign", "result", "--key", "key")["signatures"] == 1
    gate(rules, 1)
    assert ask("sign", "result", "--key", "second")["signatures"] == 2
    gate(rules, 0)


def test_a_false_result_is_not_countersigned(result):
    forger = Forger("result", "key")
    forger.claims["tasks"][0]["results"][0]["metrics"]["hit@1"] = 2
    forger.sign()
    assert "hit@1" in run("sign", "result", code=1).err


@pytest.mark.parametrize("form", [s.PrivateFormat.PKCS8, s.PrivateFormat.OpenSSH])
@pytest.mark.parametrize(
    "make", [ed25519.Ed25519PrivateKey.generate, lambda: ec.generate_private_key(ec.SECP256R1())]
)
def test_keys_with_a_passphrase_from_a_file_or_the_environment(make, form, monkeypatch):
    private, command = make(), [*builders.random_vectors(), "--out", "result"]
    pem = private.private_bytes(s.Encoding.PEM, form, s.BestAvailableEncryption(b"open sesame"))
    public = private.public_key().public_bytes(s.Encoding.OpenSSH, s.PublicFormat.OpenSSH)
    builders.write(".", {"id": pem.replace(b"\n", b"\r\n"), "id.pub": public + b" me@work\n"})
    assert "passphrase of id is missing or wrong" in run(*command, "--key", "id", code=2).err
    monkeypatch.setenv("VDRFREEZE_PASSPHRASE", "open sesame")
    monkeypatch.setenv("VDRFREEZE_SIGNING_KEY", pem.decode().replace("\n", "\\n"))
    run(*command)
    run("keygen", "id.pem", "--public-of", "id.pub")
    for name in ("id.pub", "id.pem"):
        run("verify", "result", "--key", name)
    assert not Path("home/keys").exists()


def test_keygen_can_encrypt_and_other_kinds_of_key_are_refused(monkeypatch):
    run("keygen", "locked", "--passphrase", code=2)
    monkeypatch.setenv("VDRFREEZE_PASSPHRASE", "secret")
    run("keygen", "locked", "--passphrase")
    s.load_pem_private_key(Path("locked").read_bytes(), b"secret")
    other = rsa.generate_private_key(65537, 2048)
    Path("rsa").write_bytes(
        other.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption())
    )
    assert "another kind of key" in run(*builders.random_vectors(), "--key", "rsa", code=2).err


def test_the_published_schema_is_ours_and_fits_a_result(result):
    schema = json.loads((DOCS / "manifest.schema.json").read_text())
    assert schema == msgspec.json.schema(Manifest)
    jsonschema.validate(Forger("result", "key").claims, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(Forger("result", "key").claims | {"tasks": [{}]}, schema)


@pytest.mark.parametrize("kind", ["ed25519", "p256"])
@pytest.mark.parametrize("tool", ["openssl", "cosign"])
def test_other_tools_verify_by_the_commands_in_the_docs(tool, kind):
    if not (shutil.which(tool) and shutil.which("jq")):
        pytest.skip(f"this needs {tool} and jq")
    blocks = re.findall(r"```sh\n(.*?)```", (DOCS / "auditing.md").read_text(), re.DOTALL)
    lines = next(block for block in blocks if tool in block).splitlines()
    script = "\n".join(
        line for line in lines if ("# P-256" if kind == "ed25519" else "# Ed25519") not in line
    )
    run(
        *builders.random_vectors(),
        "--key",
        ask("keygen", "signer", "--type", kind)["private_key"],
        "--out",
        "result",
    )

    def passes():
        return subprocess.run(["unshare", "-rn", "bash", "-ec", script]).returncode == 0

    assert passes()
    run("keygen", "other", "--type", kind)
    shutil.copy("other.pub", "signer.pub")
    assert not passes()
