"""One conformance suite for every kind of system. A new kind needs a row in SYSTEMS.

Each row is the toy model in another form, so `toy.score` says what all of them must rank. Those
that read text have a score of their own, which is worked out as independently.
"""

import io
import json
import random
import shutil
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

import vdrfreeze
from support import builders, library, stand_in, texts, toy
from support.command import ask
from support.results import expected_metrics, lines, metrics
from vdrfreeze import version
from vdrfreeze.choices import DEPTHS
from vdrfreeze.formats.system import SYSTEM_KINDS
from vdrfreeze.results.seal import ResultWriter
from vdrfreeze.workspace.workspace import Workspace

QUERIES = {"q1": "red barn", "q2": "blue sky", "q3": "green hill"}
QRELS = {"q1": {"p1": 2, "p2": 1, "p10": 1}, "q2": {"p3": 1, "p4": 0}, "q3": {"p9": 3, "p11": 1}}
# A page's id, and the key of its picture. As strings, the ids are in another order: p9 > p10.
DISTINCT_PAGES = {f"p{number}": number for number in range(12)}
TIED_PAGES = {f"p{number}": number % 3 for number in range(120)}  # rank 100 is within the third 40


SERVER = []


@pytest.fixture(autouse=True)
def serving(server):
    SERVER[:] = [server]


class ToyObject:
    def encode_pages(self, images):
        squares = [np.asarray(image.resize((2, 2), Image.Resampling.BOX)) for image in images]
        return [page_vector(square) for square in squares]

    def encode_queries(self, texts):
        return [query_vector(text) for text in texts]


class MixedObject(ToyObject):
    page_inputs = ("ids", "images", "texts")

    def encode_pages(self, ids, images, words):
        assert all(name[0] == "p" for name in ids) and all(words)
        return super().encode_pages(images)


def page_vector(colours):
    return colours.transpose(2, 0, 1).ravel() / 127.5 - 1


def query_vector(text):
    return sum(toy.TABLE[toy.ALPHABET.index(character)] for character in text)


def true_scores(pages):
    return {
        query: {page: toy.score(text, key) for page, key in pages.items()}
        for query, text in QUERIES.items()
    }


def dense_scores(pages):
    return {
        query: {page: texts.cosine(text, texts.text_of(key)) for page, key in pages.items()}
        for query, text in QUERIES.items()
    }


def bm25_scores(pages):
    words = {page: texts.text_of(key) for page, key in pages.items()}
    return {query: texts.bm25(text, words) for query, text in QUERIES.items()}


def with_text_package(pages):
    return ask("eval", "bench", "--encoder", texts.write_dense_package(Path("dense")))


def with_text_object(pages):
    return vdrfreeze.evaluate("bench", texts.TextObject(), indexes="full", progress=False)


def with_mixed_object(pages):
    return vdrfreeze.evaluate("bench", MixedObject(), indexes="full", progress=False)


def with_bm25(pages):
    return ask("eval", "bench", "--encoder", "bm25")


def with_package(pages):
    return ask("eval", "bench", "--encoder", toy.write_package(Path("toy")), "--index=full")


def with_object(pages):
    return vdrfreeze.evaluate("bench", ToyObject(), indexes="full", progress=False)


def with_vectors(pages):
    folder = Path(f"vectors-from-{next(iter(pages))}")
    if not folder.exists():  # a file that is written again is imported again
        builders.vectors(
            folder,
            {page: [page_vector(toy.colours(key))] for page, key in pages.items()},
            {query: [query_vector(text)] for query, text in QUERIES.items()},
        )
    return ask("eval", "bench", "--embeddings", folder, "--index=full")


def with_run(pages):
    run = [
        f"{query} Q0 {page} 1 {score!r} toy\n"
        for query, scores in true_scores(pages).items()
        for page, score in scores.items()
    ]
    Path("toy.trec").write_text("".join(run))
    return ask("score", "bench", "--run", "toy.trec")


def with_fusion(pages):
    """Min-max scaling keeps a ranking, ties and all, that both parents give."""
    encoders = [toy.write_package(Path("toy")), ToyObject()]
    line_up = vdrfreeze.evaluate("bench", encoders, indexes="full", fuse="minmax", progress=False)
    return line_up["results"][-1]


def in_library(modality, reranked=False):
    """Return how to score with the stand-in library. Its cross-encoder agrees with its encoder."""

    def evaluate(pages):
        builders.write("model", library.model_files(modality=modality))
        builders.write("cross", library.reranker_files(modality=modality, cosine=True))
        command = ["eval", "bench", "--encoder=st:model", "--index=full"]
        command += ["--python", library.interpreter()]
        if reranked:
            return ask(*command, "--rerank=st:cross", "--top=100")["results"][-1]
        return ask(*command)

    return evaluate


def with_server(**settings):
    return lambda pages: ask("eval", "bench", *SERVER[0].flags(**settings))


def with_service(pages):
    def search(request):
        query = next(name for name, text in QUERIES.items() if text == request.body["q"])
        ranked = sorted(((s, page) for page, s in true_scores(pages)[query].items()), reverse=True)
        return [{"id": page} for _, page in ranked]

    (server,) = SERVER
    server.routes["/"] = search
    keys = f'url = "{server.url}/"\nbody.q = "{{query}}"\nhits = "@"\ndocument = "id"'
    Path("live.toml").write_text(f"version = 1\n{keys}")
    return ask("score", "bench", "--service=live.toml", "--allow-host=127.0.0.1")


def library_scores(content_of):
    return lambda pages: {
        query: {page: stand_in.cosine(text, content_of(key)) for page, key in pages.items()}
        for query, text in QUERIES.items()
    }


BY_TEXT = library_scores(texts.text_of)
BY_PIXELS = library_scores(lambda key: Image.open(io.BytesIO(toy.png(key))).convert("RGB"))


class System(NamedTuple):
    evaluate: Callable  # scores the folder "bench", given its pages, and returns the result
    deepest: str  # the last level of `verify` that its kind allows
    stage: str | None  # which makes its page vectors
    verify_with: object = None
    scores: Callable = true_scores


SYSTEMS = {
    "package": System(with_package, "encoder", "Encoding pages"),
    "external": System(with_object, "encoder", "Encoding pages", ToyObject()),
    "text-package": System(with_text_package, "encoder", "Encoding pages", None, dense_scores),
    "text-external": System(
        with_text_object, "encoder", "Encoding pages", texts.TextObject(), dense_scores
    ),
    "mixed-external": System(with_mixed_object, "encoder", "Encoding pages", MixedObject()),
    "bm25": System(with_bm25, "encoder", None, None, bm25_scores),
    "imported-vectors": System(with_vectors, "scores", "Importing"),
    "imported-run": System(with_run, "inputs", None),
    "served": System(with_server(reads="pixels"), "scores", "Encoding pages"),
    "text-served": System(with_server(), "scores", "Encoding pages", None, dense_scores),
    "service": System(with_service, "inputs", None),
    "fusion": System(with_fusion, "encoder", None, ToyObject()),
    "library": System(in_library("image"), "encoder", "Encoding pages", None, BY_PIXELS),
    "text-library": System(in_library("text"), "encoder", "Encoding pages", None, BY_TEXT),
    "rerank": System(in_library("text", True), "encoder", None, None, BY_TEXT),
    "visual-rerank": System(in_library("image", True), "encoder", None, None, BY_PIXELS),
}
NEED_AN_INTERPRETER = ("library", "text-library", "rerank", "visual-rerank")
KINDS = [
    pytest.param(kind, marks=[pytest.mark.slow] if kind in NEED_AN_INTERPRETER else [])
    for kind in SYSTEMS
]
every_kind = pytest.mark.parametrize("kind", KINDS)


def evaluate(kind, pages):
    """Write a benchmark whose corpus has these pages in this order, and score it."""
    corpus = [f"{page},{key}.png,{texts.text_of(key)}\n" for page, key in pages.items()]
    queries = [f"{query},{text}\n" for query, text in QUERIES.items()]
    qrels = [f"{q}\t{page}\t{grade}\n" for q in QRELS for page, grade in QRELS[q].items()]
    tables = {
        "corpus.csv": "corpus-id,image,text\n" + "".join(corpus),
        "queries.csv": "query-id,query\n" + "".join(queries),
        "qrels.tsv": "query-id\tcorpus-id\tscore\n" + "".join(qrels),
    }
    builders.write("bench", tables | {f"{key}.png": toy.png(key) for key in set(pages.values())})
    result = SYSTEMS[kind].evaluate(pages)
    assert result["encoder"]["kind"] == kind
    return result


class Interrupted(BaseException):
    """Stops a run as Ctrl-C does: nothing in the program handles it as an error."""


def interrupt_stage(patch, title, after):
    """Stop the run once it has finished this many units in stages with this title."""
    real_stage = Workspace.stage
    finished = []

    @contextmanager
    def stage(self, name, *arguments):
        with real_stage(self, name, *arguments) as advance:

            def count(units):
                finished.append(units)
                if sum(finished) >= after:
                    raise Interrupted

            yield count if name == title else advance

    patch.setattr(Workspace, "stage", stage)


def test_every_kind_of_system_has_a_row():
    assert SYSTEMS.keys() == SYSTEM_KINDS.keys()
    for kind, traits in SYSTEM_KINDS.items():
        assert (SYSTEMS[kind].stage is not None) == traits.has_vectors


@every_kind
def test_ties_go_to_the_greater_page_id_also_across_the_cut(kind):
    rankings = lines(evaluate(kind, TIED_PAGES), "rankings")
    ranked = {ranking["query"]: ranking["pages"] for ranking in rankings}
    for query, scores in SYSTEMS[kind].scores(TIED_PAGES).items():
        best_first = sorted(((score, page) for page, score in scores.items()), reverse=True)
        assert best_first[99][0] == best_first[100][0]
        if kind == "bm25":
            best_first = [(score, page) for score, page in best_first if score]
        assert ranked[query] == [page for _, page in best_first[:100]]


@every_kind
def test_the_order_of_the_corpus_does_not_matter(kind, new_home):
    first = evaluate(kind, TIED_PAGES)
    new_home()
    shuffled = dict(random.Random(0).sample(list(TIED_PAGES.items()), len(TIED_PAGES)))
    second = evaluate(kind, shuffled)
    assert lines(second, "pool") != lines(first, "pool")
    assert lines(second, "rankings") == lines(first, "rankings")
    assert metrics(second) == metrics(first)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if SYSTEMS[kind.values[0]].stage])
def test_a_run_that_stops_among_the_pages_does_only_the_rest(kind, new_home, monkeypatch):
    stage = SYSTEMS[kind].stage
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        interrupt_stage(patch, stage, after=5)
        evaluate(kind, DISTINCT_PAGES)
    resumed = evaluate(kind, DISTINCT_PAGES)
    new_home()
    whole = evaluate(kind, DISTINCT_PAGES)
    name = stage.lower().replace(" ", "_")
    assert resumed["run"]["computed"][name] == whole["run"]["computed"][name] - 5
    assert resumed["result_id"] == whole["result_id"]


@every_kind
def test_a_run_that_stops_before_signing_computes_nothing_again(kind, new_home, monkeypatch):
    real_seal = ResultWriter.seal

    def seal(writer, result_kind, manifest, name):
        if manifest.system.kind == kind:
            raise Interrupted
        return real_seal(writer, result_kind, manifest, name)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(ResultWriter, "seal", seal)
        evaluate(kind, DISTINCT_PAGES)
    assert Path("manifests").exists() == SYSTEM_KINDS[kind].is_derived
    resumed = evaluate(kind, DISTINCT_PAGES)
    resumed["run"]["computed"].pop("asking_the_service", None)  # which is live
    assert set(resumed["run"]["computed"].values()) == {0}
    new_home()
    assert evaluate(kind, DISTINCT_PAGES)["result_id"] == resumed["result_id"]


@every_kind
def test_its_result_verifies_as_deeply_as_its_kind_allows(kind):
    system = SYSTEMS[kind]
    path = evaluate(kind, DISTINCT_PAGES)["path"]
    means = {"encoder": system.verify_with, "python": library.interpreter()}
    verdict = vdrfreeze.verify(path, depth=system.deepest, **means)
    passed = [level["depth"] for level in verdict["levels"] if level["status"] == "passed"]
    assert passed == list(DEPTHS[: DEPTHS.index(system.deepest) + 1])
    for deeper in DEPTHS[len(passed) :]:
        with pytest.raises(vdrfreeze.Unavailable):
            vdrfreeze.verify(path, depth=deeper)


@every_kind
@pytest.mark.parametrize("pages", [DISTINCT_PAGES, TIED_PAGES], ids=["distinct", "tied"])
def test_its_metrics_are_those_of_pytrec_eval(kind, pages):
    assert metrics(evaluate(kind, pages)) == expected_metrics(SYSTEMS[kind].scores(pages), QRELS)


EARLIER = json.loads((builders.SAMPLES / "3/filled-store.json").read_text())


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.values[0] in EARLIER["ids"]])
def test_a_store_that_was_filled_earlier_gives_the_same_id_with_nothing_computed(kind):
    if version.installed(*EARLIER["versions"]) != EARLIER["versions"]:
        pytest.skip("keys cover the libraries' versions, and the sample was made with others")
    shutil.unpack_archive(builders.SAMPLES / "3/filled-store.tar.gz", "home/store")
    result = evaluate(kind, DISTINCT_PAGES)
    assert result["result_id"] == EARLIER["ids"][kind]
    for manifest in (result, *result["parents"]):
        assert set(manifest["run"]["computed"].values()) == {0}
