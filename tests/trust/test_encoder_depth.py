"""The depth `encoder` against a signer who edits vectors, and against honest rounding noise."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom
from threadpoolctl import threadpool_limits

from support import builders, lies, results
from support.command import ask, run
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.models.encoding import EncoderSource
from vdrfreeze.reproduce.encoder import closeness, sample
from vdrfreeze.retrieval import fixed

# The root mean square distance between a token's two unit vectors; docs/auditing.md has them.
FLOAT16_NOISE = 0.0015
PROCESSOR_NOISE = 1e-4  # enough to change the last bit of some numbers
TOLERANCES = {
    "float32": closeness.Tolerances(closeness.FLOAT32, closeness.FLOAT32),
    "float16": closeness.Tolerances(closeness.FLOAT16, closeness.FLOAT16),
    "ocr": closeness.Tolerances(closeness.OCR_PAGE, closeness.FLOAT32),
    "external": closeness.Tolerances(closeness.EXTERNAL, closeness.EXTERNAL),
}


@pytest.fixture(autouse=True)
def bench(key):
    lies.write_package()
    builders.write("bench", lies.benchmark_files())
    with threadpool_limits(1):  # the matrices are tiny, and more threads only spin
        yield


@pytest.fixture
def tolerate(monkeypatch):
    """Call it to hold the test's encoder to the tolerances of another kind of encoder."""
    return lambda kind: monkeypatch.setattr(closeness, "of_model", lambda *_: TOLERANCES[kind])


def sign(lie=lambda task: None, *benches):
    """Sign the result, and return its last task's nDCG@10."""
    options = ["--encoder", "words", "--index", "full", "--dpi", 8, "--key", "key"]
    with lies.editing(lie):
        signed = ask("eval", *benches, "./bench", *options, "--out", "result")
    return results.metrics(signed, task=-1)["ndcg@10"]


def verify(*options, code, seed=0):
    command = ["verify", "result", "--key", "key.pub", "--depth", "encoder", "--seed", seed]
    (verdict,) = ask(*command, *options, code=code)["results"]
    assert [level["status"] for level in verdict["levels"][:4]] == ["passed"] * 4
    return verdict


def problems(verdict):
    return "\n".join(line for level in verdict["levels"] for line in level["problems"])


def answer(task, rows):
    """Replace these queries by their relevant pages' own tokens."""
    for row in rows:
        task.queries[row] = task.pages[task.relevant[row][0]][-len(task.queries[row]) :]


ALL_ROLES = ("queries", "relevant", "rivals")


@pytest.mark.parametrize(
    ("kind", "cosine", "roles"),
    [
        ("float32", 0.999, ALL_ROLES),
        *(("float32", 0.99991, [role]) for role in ALL_ROLES),
        *(
            pytest.param(kind, 0.9991, [role], marks=pytest.mark.slow)
            for kind, role in (("float16", "queries"), ("external", "rivals"))
        ),
    ],
)
def test_nudged_vectors_fail_even_within_the_cosine_tolerance(kind, cosine, roles, tolerate):
    tolerate(kind)
    sign(lambda task: lies.nudge(task, cosine, roles))
    expected = "lowest token cosine" if cosine == 0.999 else "favour the judgments"
    assert expected in problems(verify(code=1))


def test_a_filler_task_does_not_dilute_the_sample():
    builders.write("filler", lies.benchmark_files(pages=4, queries=400, seed=1))
    assert sign(lambda task: answer(task, range(40 * (task.name == "bench"))), "./filler") > 0.95
    assert "bench: query" in problems(verify("--sample", 2, code=1))
    verdict = verify("--sample", 2, "--task", "filler", code=0)
    assert verdict["only_tasks"] == ["filler"]
    assert "which system made the vectors" in verdict["stated"]


@pytest.mark.parametrize(("repeats", "cause"), [(20, "have the shape"), (0, "noise gives at most")])
def test_a_querys_tokens_cannot_hide_in_a_page(repeats, cause, tolerate):
    def hide(task):
        for query, (row,) in zip(task.queries, task.relevant, strict=True):
            task.pages[row] = np.concatenate([*[task.pages[row]] * (repeats + 1), query[:1]])

    tolerate("ocr")
    assert sign(hide) > 0.9
    assert cause in problems(verify(code=1))


def test_sample_all_compares_the_metrics_and_finds_a_single_lie():
    honest = sign()
    verdict = verify("--sample", "all", code=0)
    (task,) = verdict["sample"]["tasks"]
    assert (task["queries"], task["pages"], task["max_inflation"]) == ([40, 40], [60, 60], 0)
    assert task["signed"] == task["fresh"] == pytest.approx(honest)
    assert f"{honest:.4f} as signed and {honest:.4f} anew" in verdict["levels"][4]["detail"]
    sign(lambda task: answer(task, [7]))
    assert "query 7 differs" in problems(verify("--sample", "all", code=1))


def large_pool():
    builders.write("bench", lies.benchmark_files(pages=240, queries=12))


def test_a_sample_proves_an_honest_score_with_few_pages_taken_out():
    large_pool()
    honest = sign(lambda task: lies.add_noise(task, PROCESSOR_NOISE, seed=0))
    verdict = verify("--sample", 40, code=0)
    (task,) = verdict["sample"]["tasks"]
    assert honest - 0.005 <= task["at_least"] <= honest
    assert task["queries"] == [12, 12]
    assert 40 < task["pages"][0] <= 40 + 12
    assert 13 <= task["pages_taken_out"] <= 3 * 240 / 40
    said = f"with at most {task['pages_taken_out']} of 240 pages taken out"
    assert said in verdict["levels"][4]["detail"]

    flags = ["--key=key.pub", "--depth=encoder", "--sample=40", "--out=report.md"]
    run("report", "result", *flags)
    assert said in Path("report.md").read_text().partition("Provenance")[0]


@pytest.mark.parametrize("role", ["query", "page"])
def test_one_false_query_or_promoted_page_fails_the_smallest_sample(role):
    def promote(task):
        task.pages[task.relevant[5][0]][:3] = task.queries[5][:3]

    large_pool()
    sign(promote if role == "page" else lambda task: answer(task, [5]))
    auditor = lies.Auditor("result")
    assert [auditor.sample(seed, size=1) for seed in range(5)] == [None] * 5


@pytest.mark.parametrize("hidden", [5, 17, 40])
def test_hidden_rivals_pass_beyond_the_pages_taken_out_only_as_often_as_stated(hidden):
    """With the false pages taken out, the true vectors rank just as the signed ones do."""

    def hide(task):
        relevant = {page for pages in task.relevant for page in pages}
        rivals = (
            page for rank in range(20) for row in range(12) for page in task.rivals(row, rank)
        )
        for page in list(dict.fromkeys(p for p in rivals if p not in relevant))[:hidden]:
            task.pages[page] = np.repeat(-task.pages[page][:1], len(task.pages[page]), axis=0)

    large_pool()
    assert -sign() + sign(hide) > 0
    auditor = lies.Auditor("result")
    passed = list(filter(None, (auditor.sample(seed, size=40) for seed in range(60))))
    too_few = [found for found in passed if found.tasks[0].pages_taken_out < hidden]
    assert len(too_few) <= binom.ppf(0.99, 60, 0.05)
    assert bool(passed) == (hidden < 40)


def test_each_task_draws_its_own_pages():
    shutil.copytree("bench", "twin")
    sign(lambda task: None, "./twin")
    (pool,) = {tuple(page.id for page in one.task.pages) for one in lies.Auditor("result").checks}
    draws = [sample.choose(one.task, [], 5, 0, 10).pages for one in lies.Auditor("result").checks]
    assert len(pool) == 60 and draws[0] != draws[1]


def test_rounding_noise_passes_but_is_not_exact():
    sign(lambda task: lies.add_noise(task, PROCESSOR_NOISE, seed=0))
    rules = 'version = 2\nkeys = ["key.pub"]\nallow_unpinned = true\nexact_vectors = true'
    Path("policy.toml").write_text(rules)
    shown = " ".join(run("verify", "result", "--policy", "policy.toml", code=1).out.split())
    assert "encoder passed" in shown
    assert "not equal to the bit" in shown


def test_one_misread_word_does_not_fail_a_short_page(tolerate):
    def misread(task):
        for page in task.pages[::5]:
            page[-1] = page[-1, ::-1]

    tolerate("ocr")
    sign(misread)
    verify(code=0)


@pytest.mark.parametrize("runs", [2, pytest.param(200, marks=pytest.mark.slow)])
def test_rounding_noise_on_both_sides_raises_no_false_alarm(runs, monkeypatch):
    """The signer's vectors have float16's noise, and each run adds its own to the auditor's."""
    sign(lambda task: lies.add_noise(task, FLOAT16_NOISE, seed=runs))
    auditor = lies.Auditor("result")
    encode = {name: getattr(EncoderSource, name) for name in ("encode_pages", "encode_queries")}

    def noisy(name, seed, source, *arguments):
        refs = encode[name](source, *arguments)
        store = source._ws.store.vectors
        items = [store.load(ref) for ref in (refs.values() if name == "encode_queries" else refs)]
        moved = lies.Vectors("", [fixed.unit(item.vectors) for item in items], [], [])
        lies.add_noise(moved, (FLOAT16_NOISE, PROCESSOR_NOISE)[seed % 2], (seed, len(name)))
        fresh = map(Embedding, moved.pages, (item.positions for item in items))
        saved = lies.save(store, fresh)
        return dict(zip(refs, saved, strict=True)) if name == "encode_queries" else saved

    alarms = []
    for seed in range(runs):
        for name in encode:
            method = partial(noisy, name, seed)
            monkeypatch.setattr(EncoderSource, name, lambda *given, run=method: run(*given))
        if auditor.sample(seed) is None:
            alarms.append(seed)
    assert alarms == []
