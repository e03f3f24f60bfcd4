"""Fusions against ranx."""

import numpy as np
import pytest

from support import builders
from support.command import ask
from support.results import lines

PAGES = [f"p{number}" for number in range(150)]  # more than a ranking holds
QUERIES = ["q0", "q1", "q2"]


def scores(result):
    return {
        line["query"]: dict(zip(line["pages"], map(float, line["scores"]), strict=True))
        for line in lines(result, "rankings")
    }


@pytest.mark.parametrize(
    ("method", "weights", "theirs"),
    [
        ("rrf", [1, 1], {"method": "rrf", "norm": None}),
        ("minmax", [7, 3], {"method": "wsum", "norm": "min-max", "params": {"weights": [7, 3]}}),
    ],
)
def test_a_fusion_has_the_scores_of_ranx(method, weights, theirs):
    import ranx

    random = np.random.default_rng(0)
    tables = {
        "corpus.csv": "corpus-id\n" + "\n".join(PAGES),
        "queries.csv": "query-id,query\n" + "".join(f"{q},about {q}\n" for q in QUERIES),
        "qrels.csv": "query-id,corpus-id,score\n" + "".join(f"{q},p0,1\n" for q in QUERIES),
    }
    builders.write("bench", tables)
    for name in "ab":
        run = [
            f"{query} Q0 {page} {rank} {score} x\n"
            for query in QUERIES
            for rank, (page, score) in enumerate(
                zip(random.permutation(PAGES), np.sort(random.normal(size=100))[::-1], strict=False)
            )
        ]
        builders.write(".", {f"{name}.trec": "".join(run)})
    experiment = f"""version = 1
        benchmarks = ["./bench"]
        systems.a.run = "a.trec"
        systems.b.run = "b.trec"
        systems.both = {{ fuse = ["a", "b"], method = "{method}", weights = {weights} }}"""
    *parents, fused = ask("run", builders.write(".", {"t.toml": experiment}) / "t.toml")["results"]

    expected = ranx.fuse([ranx.Run(scores(parent)) for parent in parents], **theirs).to_dict()
    for query, ours in scores(fused).items():
        best = sorted(expected[query].values(), reverse=True)[:100]
        scaled = [score / 2**40 * sum(weights) for score in ours.values()]
        assert scaled == pytest.approx(best, abs=1e-9)
        assert scaled == pytest.approx([expected[query][page] for page in ours], abs=1e-9)
