"""A signer hides behind the tolerances. What `verify` finds decides, and a policy judges that."""

from functools import partial
from pathlib import Path

import pytest

from support import builders, gates, library, lies, results, toy
from support.command import ask, run
from support.ocr import use_ocr
from vdrfreeze.models.encoding import EncoderSource
from vdrfreeze.reproduce.encoder import closeness

pytestmark = pytest.mark.usefixtures("key")
PAGES = ["pump seal", "pump seal gasket guide", "valve of the main line"]
SIGNING = ["--key=key", "--out=result"]


def gate(rules, code, *options, **more):
    return gates.gate(f'allow_unpinned = true\ndepth = "encoder"\n{rules}', code, *options, **more)


def scans(questions, pages=3):
    files = {f"s{key}.png": toy.png(key) for key in range(pages)}
    return builders.write("scans", files | {"questions.csv": "query,document\n" + questions})


@pytest.mark.parametrize(
    ("added", "cause"),
    [
        ("zz-" * 400, "of its pieces are not what OCR reads"),
        ("字字。" * 200, "of its pieces are not what OCR reads"),
        ("zz zz zz zz", "nDCG@10 is 0.3691 higher as signed"),
    ],
    ids=["one long word", "no spaces", "within the tolerance"],
)
def test_words_that_sink_a_rival_fail(monkeypatch, added, cause):
    use_ocr(monkeypatch, [f"{PAGES[0]} {added}", *PAGES[1:]])
    signed = ask("eval", scans("pump seal,s1.png\n"), "--encoder=bm25", *SIGNING)
    assert results.metrics(signed)["ndcg@10"] == 1
    use_ocr(monkeypatch, PAGES)
    assert cause in gate("floors = [{ at_least = 0.95 }]", 1)


def test_floors_and_baselines_are_judged_on_what_was_found(monkeypatch):
    """One of 25 queries gains 0.37, which is too little to fail the depth itself."""
    bench = scans("pump seal,s1.png\n" + "valve,s2.png\n" * 24)
    use_ocr(monkeypatch, [f"{PAGES[0]} zz zz zz zz", *PAGES[1:]])
    for out in ("shipped", "result"):
        run("eval", bench, "--encoder=bm25", "--key=key", "--out", out)
    use_ocr(monkeypatch, PAGES)
    assert "1.0000 as signed and 0.9852 anew" in gate("floors = [{ at_least = 0.98 }]", 0)
    assert "ndcg@10 0.9852 < 0.99" in gate("floors = [{ at_least = 0.99 }]", 1)
    assert "hit@1 0.9600 < 1" in gate('floors = [{ at_least = 1, metric = "hit@1" }]', 1)
    assert "0.9852" in gate("max_inflation = 0.01", 1)
    baseline = 'baseline = { result = "shipped", max_regression = 0.01 }'
    assert "fell from 1.0000 to 0.9852" in gate(baseline, 1)


def test_a_reranker_is_judged_on_the_text_as_it_is_read_here(monkeypatch):
    builders.write("model", library.reranker_files())
    python = f"--python={library.interpreter()}"
    bench = scans("pump seal,s1.png\n" + f"{PAGES[2]},s2.png\n" * 24)
    command = ["eval", bench, "--encoder", toy.write_package(Path("toy")), "--index=full"]
    use_ocr(monkeypatch, [f"{PAGES[0]} {'z' * 11} {'z' * 11}", *PAGES[1:]])
    signed = ask(*command, "--rerank=st:model", python, *SIGNING)["results"][1]
    assert results.metrics(signed)["ndcg@10"] == 1
    gate("exact_vectors = true", 0, python, result=signed["path"])
    use_ocr(monkeypatch, PAGES)
    assert "not equal to the bit" in gate("exact_vectors = true", 1, python, result=signed["path"])
    assert "< 0.999" in gate("floors = [{ at_least = 0.999 }]", 1, python, result=signed["path"])


def test_one_moved_word_loosens_no_pages_tolerance(monkeypatch):
    pages = ["w1 w2 w3", "w4 w5 w6", "w7 w8"]
    command = ["eval", scans("w1,s0.png\n"), "--encoder", lies.write_package(), "--text=ocr"]
    use_ocr(monkeypatch, pages, moved=[0])
    run(*command, "--index=full", *SIGNING)
    honest = EncoderSource.embed

    def embed(source, tasks):
        (found,) = honest(source, tasks)
        page = source._ws.store.vectors.load(found.pages[1])
        shorter = lies.Embedding(lies.fixed.unit(page.vectors[:1]), page.positions[:1])
        (cut,) = lies.save(source._ws.store.vectors, [shorter])
        return [found._replace(pages=[found.pages[0], cut, found.pages[2]])]

    with monkeypatch.context() as patch:
        patch.setattr(EncoderSource, "embed", embed)
        run(*command, "--index=full", "--key=key", "--out=smaller")
    use_ocr(monkeypatch, pages)
    gate("", 0)
    assert "page s1.png differs" in gate("", 1, result="smaller")


@pytest.mark.parametrize("fused", [False, True])
def test_a_ceiling_is_judged_on_the_size_that_was_found(monkeypatch, fused):
    def shorten(task):
        task.pages[:] = [page[:-1] for page in task.pages]

    loose = closeness.Tolerances(closeness.OCR_PAGE, closeness.FLOAT32)
    monkeypatch.setattr(closeness, "of_model", lambda *_: loose)
    files = {
        "a.pdf": builders.text_pdf(*["w1 w2 w3 w4"] * 2),
        "questions.csv": "query,document,pages\nw1,a.pdf,1",
    }
    command = [
        "eval",
        builders.write("bench", files),
        "--encoder",
        lies.write_package(),
        "--index=full",
    ]
    command += ["--encoder=bm25", "--fuse=rrf"] if fused else []
    true = ask(*command)
    with lies.editing(shorten):
        signed = ask(*command, *SIGNING)
    true, signed = (one["results"][-1] if fused else one for one in (true, signed))
    sizes = [one["tasks"][0]["results"][0]["bytes_per_page"] for one in (true, signed)]
    assert sizes[1] < sizes[0]
    ceiling = partial(gate, result=signed["path"])
    ceiling(f"ceilings = [{{ at_most = {sizes[0]} }}]", 0)
    assert "bytes a page >" in ceiling(f"ceilings = [{{ at_most = {sizes[1]} }}]", 1)


def test_a_sampled_policy_encodes_the_relevant_pages_that_its_floors_count():
    builders.write("bench", lies.benchmark_files())
    noise = f"--set=queries.prefix={' '.join(lies.WORDS[:60])} "
    signed = ask(
        "eval", "bench", "--encoder", lies.write_package(), "--index=full", noise, *SIGNING
    )
    metrics = results.metrics(signed)
    assert metrics["recall@10"] < metrics["recall@100"] == 1
    assert "taken out" in gate('sample = 1\nfloors = [{ at_least = 1, metric = "recall@100" }]', 0)
