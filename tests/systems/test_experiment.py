"""`run`: one file of systems, checked whole before any work."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support import builders, toy
from support.command import ask, run
from vdrfreeze.results import publish

HEAD = 'version = 1\nbenchmarks = ["./bench"]\n'
SYSTEMS = """
[systems.hybrid]
fuse = ["plain", "with a prefix"]
weights = [2, 1]
[systems.plain]
encoder = "models/toy"
indexes = ["full", "full:bits=8/1"]
[systems."with a prefix"]
encoder = "models/toy"
set = { queries.prefix = "zebra " }
"""


def experiment(text):
    """Write an experiment in a folder of its own, beside its benchmark and model."""
    if not Path("work").exists():
        builders.documents("work/bench")
        toy.write_package(Path("work/models/toy"))
    return builders.write("work", {"trial.toml": text}) / "trial.toml"


def test_it_gives_what_eval_gives_shares_the_work_and_resumes():
    path = experiment(HEAD + SYSTEMS)
    results = ask("run", path)["results"]
    assert [result["run"]["name"] for result in results] == ["plain", "with a prefix", "hybrid"]
    assert results[0]["path"] == "manifests/trial/plain"
    assert [result["run"]["computed"]["encoding_pages"] for result in results] == [5, 0, 0]
    flags = ["--encoder=work/models/toy", "--set=queries.prefix=zebra "]
    assert ask("eval", "work/bench", *flags)["result_id"] == results[1]["result_id"]

    again = ask("run", path, "--out", "elsewhere")["results"]
    assert [result["result_id"] for result in again] == [result["result_id"] for result in results]
    assert {count for result in again for count in result["run"]["computed"].values()} == {0}
    table = run("run", path).out.rpartition("Verify")[2]
    assert all(word in table for word in ("hybrid", "with a prefix", "full:bits=1"))


def test_it_goes_on_past_a_system_that_fails():
    builders.write("work/runs", {"other.trec": "nobody Q0 nothing 1 1.0 x\n"})
    builders.documents("work/bench")
    toy.write_package(Path("work/models/toy"))
    broken = '[systems.theirs]\nrun = "runs/other.trec"\n[systems.both]\nfuse = ["theirs", "plain"]'
    outcome = ask("run", experiment(HEAD + broken + SYSTEMS), code=2)
    assert [failure["name"] for failure in outcome["failed"]] == ["theirs", "both"]
    assert len(outcome["results"]) == 3
    assert not outcome["ok"]


def test_its_policy_trusts_the_signing_key_and_decides_the_exit_code(key):
    path = experiment(HEAD + 'policy = "policy.toml"' + SYSTEMS)
    builders.write(
        "work",
        {"policy.toml": 'allow_unpinned = true\ndepth = "scores"\nfloors = [{ at_least = 0.1 }]'},
    )
    assert [verdict["ok"] for verdict in ask("run", path, "--key", key)["verdicts"]] == [True] * 3
    builders.write("work", {"policy.toml": "allow_unpinned = true\nfloors = [{ at_least = 1 }]"})
    assert "plain does not meet it" in run("run", path, "--key", key, code=1).out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + 'python = "/bin/sh"' + SYSTEMS, "unknown field `python`"),
        (HEAD + SYSTEMS + "trust_remote_code = true", "unknown field `trust_remote_code`"),
        (HEAD + SYSTEMS + 'run = "x"', "exactly one of"),
        (HEAD + SYSTEMS + 'method = "rrf"', "`method` does not go with `encoder`"),
        (HEAD + SYSTEMS + 'indexes = ["hac:k=0"]', "[systems.with a prefix]: index"),
        (HEAD + SYSTEMS + 'indexes = ["full:d=999"]', "[systems.with a prefix]"),
        (HEAD + SYSTEMS.replace("queries.prefix", "pages.nothing"), "unknown field `nothing`"),
        (HEAD + SYSTEMS.replace("[2, 1]", "[2]"), "1 weight"),
        (HEAD + SYSTEMS.replace('["plain"', '["plane"'), "plane, which is not a system"),
        (HEAD + SYSTEMS.replace('["plain"', '["hybrid"'), "made from each other"),
        (HEAD + SYSTEMS + '[systems.Plain]\nencoder = "models/toy"', "share a folder"),
        (HEAD + SYSTEMS + '[systems.x]\nembeddings = "absent"', "there is no work/absent"),
        (HEAD + 'policy = "absent.toml"' + SYSTEMS, "no policy work/absent.toml"),
        (HEAD + 'protocols = ["mtbe"]' + SYSTEMS, "no protocol"),
        (HEAD.replace("1", "2") + SYSTEMS, "Upgrade"),
        (HEAD.replace("./bench", "./absent") + SYSTEMS.replace("models/", ""), "3 mistakes"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_mistake_anywhere_stops_it_before_any_work(text, message):
    error = run("run", experiment(text), code=2).err
    assert message in error
    assert "trial.toml" in error
    assert not list(Path("home").rglob("blobs/*/*"))


def test_a_packed_experiment_runs_behind_the_air_gap(new_home, monkeypatch, tmp_path):
    path = experiment(HEAD + SYSTEMS)
    run("pack", path, "--out", "bundle.tar.zst")
    here = ask("run", path)["results"]
    Path("far").mkdir()
    shutil.copy(path, "far")
    shutil.rmtree("work")
    monkeypatch.chdir("far")
    new_home()
    run("unpack", tmp_path / "bundle.tar.zst")
    there = ask("run", "trial.toml", "--offline")["results"]
    assert [result["result_id"] for result in there] == [result["result_id"] for result in here]
    run("pack", "manifests/trial", "--no-data", "--out", "back.tar.zst")
    assert len(ask("verify", "back.tar.zst")["results"]) == 3


@pytest.mark.skipif(not shutil.which("git"), reason="this needs git")
def test_a_result_states_its_command_and_commit_outside_its_id(key):
    path = experiment(HEAD + SYSTEMS)
    before = ask("run", path)["results"][0]
    assert before["run"]["git_commit"] is None

    def git(*arguments):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    git("init")
    git("add", path)
    git("commit", "--message=Trial", "--no-gpg-sign")
    path.write_text(path.read_text() + "# edited\n")
    after = ask("run", path, "--key", key, "--out=signed")["results"][0]
    assert after["run"]["git_commit"] == git("rev-parse", "HEAD") + "-dirty"
    assert after["run"]["command"] == ["run", str(path), "--key", "...", "--out=signed", "--json"]
    assert after["result_id"] == before["result_id"]


def test_a_stated_command_has_no_secrets():
    given = [
        "--key=/secret/key.pem",
        "--ray",
        "ray://10.0.0.1:10001",
        "--ray=local",
        "https://user:p@ss@example.com/data?token=abc&page=2",
        "--judge=hf_" + "a" * 34,
        f"--out={Path.home()}/results",
    ]
    assert list(publish.without_secrets(given)) == [
        "--key=...",
        "--ray",
        "...",
        "--ray=local",
        "https://...@example.com/data?token=...&page=2",
        "--judge=...",
        "--out=.../results",
    ]
