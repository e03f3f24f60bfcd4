"""Reading a result as a stranger would, forging one, and checking metrics against pytrec_eval."""

import base64
import hashlib
import json
from pathlib import Path

import msgspec
import numpy as np
import pytest
import pytrec_eval

from vdrfreeze.formats import manifest, ranking
from vdrfreeze.formats.protocol import STANDARD
from vdrfreeze.metrics import means
from vdrfreeze.results import keyring, signing

CUTOFFS = (1, 3, 5, 10, 20, 100)
TREC_NAMES = {
    "ndcg": "ndcg_cut",
    "recall": "recall",
    "precision": "P",
    "map": "map_cut",
    "hit": "success",
}


def lines(result, kind, task=0, score=0):
    digest = result["tasks"][task]["results"][score]["digests"][kind]
    (path,) = Path(result["path"]).glob(f"*-{digest[:16]}.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()]


def metrics(result, task=0, score=0):
    return result["tasks"][task]["results"][score]["metrics"]


def counts(task):
    local = task["counts"]["local"]
    return local["queries"], local["pages"], local["qrels"]


def findings(task):
    return {finding["kind"]: finding["count"] for finding in task["findings"]}


def trec_metrics(ranked, grades):
    """One query. pytrec_eval reads scores as 32-bit floats, so it is given ranks."""

    def evaluate(measures, pages):
        run = {"q": {page: float(-rank) for rank, page in enumerate(pages)}}
        return pytrec_eval.RelevanceEvaluator({"q": grades}, measures).evaluate(run)["q"]

    cuts = ",".join(map(str, CUTOFFS))
    found = evaluate({f"{name}.{cuts}" for name in TREC_NAMES.values()}, ranked)
    return {
        **{
            f"{ours}@{k}": found[f"{name}_{k}"]
            for ours, name in TREC_NAMES.items()
            for k in CUTOFFS
        },
        **{f"mrr@{k}": evaluate({"recip_rank"}, ranked[:k])["recip_rank"] for k in CUTOFFS},
    }


def expected_metrics(scores, qrels):
    """The mean over queries, from query -> page -> score. Ties go to the greater id."""
    rows = [
        trec_metrics(sorted(scores[q], key=lambda p, q=q: (scores[q][p], p), reverse=True), grades)
        for q, grades in qrels.items()
    ]
    return pytest.approx({name: np.mean([row[name] for row in rows]) for name in rows[0]}, abs=1e-9)


class Forger:
    """A dishonest signer who holds a trusted key."""

    def __init__(self, folder, key):
        self.folder, self._key = Path(folder), keyring.load_private(Path(key))
        sealed = json.loads((self.folder / manifest.FILE_NAME).read_text())
        self.statement = json.loads(base64.b64decode(sealed["payload"]))
        self.claims = self.statement["predicate"]

    def rewrite(self, kind, change):
        """Edit the first score's file of one kind, and make every digest of it agree."""
        old = self.claims["tasks"][0]["results"][0]["digests"][kind]
        (subject,) = [s for s in self.statement["subject"] if s["digest"]["sha256"] == old]
        path = self.folder / subject["name"]
        records = [json.loads(line) for line in path.read_text().splitlines()]
        change(records)
        path.write_bytes(b"".join(msgspec.json.encode(record) + b"\n" for record in records))
        new = subject["digest"]["sha256"] = hashlib.sha256(path.read_bytes()).hexdigest()
        for score in (score for task in self.claims["tasks"] for score in task["results"]):
            score["digests"] = {k: new if d == old else d for k, d in score["digests"].items()}

    def mend_metrics(self):
        """Make the first score's counts and metrics follow from its files, as edited."""
        task = self.claims["tasks"][0]
        score = task["results"][0]
        names = {s["digest"]["sha256"]: s["name"] for s in self.statement["subject"]}
        pool, judged, ranked = (
            msgspec.json.Decoder(schema).decode_lines(
                (self.folder / names[score["digests"][kind]]).read_bytes()
            )
            for kind, schema in (
                ("pool", ranking.PoolPage),
                ("judgments", ranking.Judgment),
                ("rankings", ranking.Ranking),
            )
        )
        score |= msgspec.to_builtins(means.over_queries(judged, ranked, None, STANDARD))
        qrels = sum(len(line.grades) for line in judged)
        task["counts"]["local"] = score["counts"] = {
            "queries": len(judged),
            "pages": len(pool),
            "qrels": qrels,
        }
        score["bytes_per_page"] = score["bytes"] / len(pool)

    def sign(self, mend_id=True):
        if mend_id:
            claims = msgspec.convert(self.claims, manifest.Manifest)
            self.claims["result_id"] = manifest.result_id(
                claims.system, claims.tasks, claims.parents
            )
        sealed = signing.seal(json.dumps(self.statement).encode(), self._key)
        (self.folder / manifest.FILE_NAME).write_bytes(sealed)


def leaves(value, path):
    if isinstance(value, dict | list) and value:
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, key))
    else:
        yield path, value
