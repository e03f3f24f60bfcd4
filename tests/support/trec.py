"""TREC Deep Learning 2021, with NIST's grades and three models', as a benchmark and as arrays."""

import gzip
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytrec_eval

from support import builders, texts

JUDGES = ("gpt-4o", "llama3-70b", "llama3-8b")


def _lines(name):
    return map(
        str.split,
        gzip.decompress(builders.real_data(f"trec-dl-2021/{name}.gz").read_bytes())
        .decode()
        .splitlines(),
    )


def qrels(judge=None):
    grades = defaultdict(dict)
    for query, _, page, grade in _lines(f"model/{judge}.qrels" if judge else "human.qrels"):
        grades[query][page] = int(grade)
    return dict(sorted(grades.items()))


def run_names():
    return sorted(
        path.name.removesuffix(".run.gz")
        for path in builders.real_data("trec-dl-2021/runs").iterdir()
    )


def ranked(name):
    scores = defaultdict(dict)
    for query, _, page, _, score, *_ in _lines(f"runs/{name}.run"):
        scores[query][page] = float(score)
    return scores


def ndcg(grades, runs):
    """A row for each query, and a column for each run."""
    evaluator = pytrec_eval.RelevanceEvaluator(grades, {"ndcg_cut.10"})
    by_run = [evaluator.evaluate(run) for run in runs]
    return np.array([[one.get(q, {}).get("ndcg_cut_10", 0) for one in by_run] for q in grades])


def write(judge, checked, names):
    """Write the folder "trec". Returns the path of each run."""
    people = qrels()
    rows = [
        f"{q},{p},{g},model:{judge}\n" for q, own in qrels(judge).items() for p, g in own.items()
    ]
    rows += [f"{q},{p},{g},nist\n" for q in checked for p, g in people[q].items()]
    files = {
        "corpus.csv": "corpus-id\n"
        + "\n".join(sorted({p for own in people.values() for p in own})),
        "queries.jsonl": texts.jsonl({"_id": query, "text": f"query {query}"} for query in people),
        "judgments.csv": "query,page,grade,by\n" + "".join(rows),
    }
    builders.write("trec", files)
    return [Path(builders.SHARED, f"trec-dl-2021/runs/{name}.run.gz") for name in names]
