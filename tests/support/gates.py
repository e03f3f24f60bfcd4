"""A pinned family of ids-only tasks, signed with the key `key`, and a policy to hold it to."""

from pathlib import Path

import numpy as np

from support import builders
from support.command import ask, run

LOCKED = 'lockfiles = ["lockfiles/acme.lock.json"]\n'
SIGNING = ["--embeddings", "vectors", "--index", "full", "--key", "key"]
ROLES = {"corpus": "corpus.csv", "queries": "queries.csv", "qrels": "qrels.tsv"}


def write_task(folder, signal, vectors, pages=30, queries=16):
    """Write a task whose vectors are perfect at the signal 1, and random at 0."""
    random = np.random.default_rng(0)
    of_pages = {f"p{i}": random.normal(size=(2, 16)) for i in range(pages)}
    of_queries = {
        f"q{i}": signal * of_pages[f"p{i}"] + (1 - signal) * random.normal(size=(2, 16))
        for i in range(queries)
    }
    builders.vectors(vectors, of_pages, of_queries)
    judged = "".join(f"q{i}\tp{i}\t1\n" for i in range(queries))
    files = {
        "corpus.csv": "corpus-id\n" + "".join(f"{page}\n" for page in of_pages),
        "queries.csv": "query-id,query\n" + "".join(f"{q},{q} of {folder}\n" for q in of_queries),
        "qrels.tsv": "query-id\tcorpus-id\tscore\n" + judged,
    }
    return builders.write(folder, files)


def write_family(**signals):
    """Write and pin the benchmark acme, with a task for each signal."""
    toml = '[acme]\nlayout = "beir"\n'
    for task, signal in signals.items():
        write_task(f"acme/{task}", signal, f"vectors/acme/{task}")
        files = ", ".join(f'{role} = ["{task}/{name}"]' for role, name in ROLES.items())
        toml += f"[acme.tasks.{task}]\nfiles = {{ {files} }}\n"
    run("fetch", builders.write("acme", {"benchmark.toml": toml}))


def sign(*arguments, out="result"):
    """Evaluate these benchmarks, or else acme, with the vectors that were written."""
    return ask("eval", *(arguments or ["./acme"]), *SIGNING, "--out", out)


def gate(rules, code, *options, version=2, result="result"):
    """Apply a policy that trusts `key` and allows imports. Returns all that `verify` printed."""
    keys = "" if "keys =" in rules else 'keys = ["key.pub"]\n'
    Path("policy.toml").write_text(f"version = {version}\nallow_imported = true\n{keys}{rules}")
    done = run("verify", result, "--policy", "policy.toml", *options, code=code)
    return " ".join((done.out + done.err).split())
