"""BM25 against the bm25s package, which MTEB's baseline runs."""

import gzip
import json

import bm25s
import numpy as np
import pytest
import Stemmer
from bm25s import stopwords
from hypothesis import given
from hypothesis import strategies as st

from support import builders, texts
from support.command import ask, run
from support.results import lines, metrics
from vdrfreeze.languages import known
from vdrfreeze.retrieval.bm25 import index, terms

FRENCH = {"p1": "Les chevaux mangeaient dans la cour", "p2": "Le château et la rivière", "p3": "la"}
PIECES = [*texts.WORDS, "The", "running", "RUNS", "x", "é", "naïve", "a_1", ", ", " ", " ", "\n"]


def peer(pages, language="english", stop="en"):
    """Return bm25s's index, and a function that gives every page's score."""

    def cut(strings):
        options = {"stemmer": Stemmer.Stemmer(language), "show_progress": False}
        return bm25s.tokenize(strings, stopwords=stop, return_ids=False, **options)

    model = bm25s.BM25(k1=1.5, b=0.75, method="lucene")
    model.index(cut(pages), show_progress=False)
    return model, lambda query: model.get_scores_from_ids(model.get_tokens_ids(cut([query])[0]))


def scores_of(result):
    return {
        line["query"]: dict(zip(line["pages"], line["scores"], strict=True))
        for line in lines(result, "rankings")
    }


def note(result):
    return result["tasks"][0]["results"][0]["notes"][0]


phrases = st.lists(st.sampled_from(PIECES), max_size=20).map("".join)


@given(st.lists(phrases, min_size=1, max_size=12), phrases)
def test_scores_and_size_are_those_of_bm25s(pages, query):
    pages = [f"oak {page}" for page in pages]
    model, score = peer(pages)
    ours = index.InvertedIndex(pages, terms.ByMtebRule("english"), 1.5, 0.75)
    assert ours.scores(query) / index.SCALE == pytest.approx(score(query), abs=1e-5)
    assert ours.size == model.scores["data"].nbytes + model.scores["indices"].nbytes


def test_a_pool_of_several_blocks_and_a_count_past_a_byte():
    pages = [texts.text_of(number % 40) for number in range(2 * 2**index.PAGE_BITS + 5)]
    pages[-3] = "fox " * 70_000
    found = (
        index.InvertedIndex(pages, terms.ByMtebRule("english"), 1.5, 0.75).scores("fox red fox")
        / index.SCALE
    )
    assert found == pytest.approx(peer(pages)[1]("fox red fox"), abs=1e-5)


def test_a_score_is_the_sum_of_rounded_weights():
    # Each page has the mean length, so a weight is ln((3 + 1) / (df + 1/2)) / 2.5.
    found = index.InvertedIndex(["red barn", "red hill", "blue sky"], terms.ByScript({}), 1.5, 0.75)
    red, barn = 188_001_452, 392_331_701  # ln(8/5) / 2.5 and ln(8/3) / 2.5, in billionths
    assert found.scores("red barn").tolist() == [red + barn, red, 0]


def test_the_stopwords_are_those_of_bm25s():
    listed = {name: one.stopwords.split() for name, one in known.stemming().items()}
    for name in filter(listed.get, listed):
        theirs = getattr(stopwords, f"STOPWORDS_{'EN' if name == 'english' else name.upper()}")
        assert set(listed[name]) == set(theirs)
    stemmed = {name for name, one in known.stemming().items() if one.terms == "stems"}
    assert stemmed <= set(Stemmer.algorithms())


@pytest.mark.parametrize("setting", ["pages.language=fr", "pages.language=French", None])
def test_the_language_is_a_setting_or_that_of_the_queries(setting):
    bench = texts.beir(FRENCH, {"q": "le cheval mangeait"})
    if setting is None:
        row = {"_id": "q", "text": "le cheval mangeait", "language": "french"}
        builders.write(bench, {"queries.jsonl": texts.jsonl([row])})
    result = ask("eval", bench, "--encoder=bm25", *(["--set", setting] if setting else []))
    expected = peer(list(FRENCH.values()), "french", "fr")[1]("le cheval mangeait")
    found = scores_of(result)["q"]
    assert [found.get(page, 0) / index.SCALE for page in FRENCH] == pytest.approx(
        expected, abs=1e-6
    )
    assert found["p1"] > 0 and "french" in note(result)


def test_by_mtebs_rule_chinese_is_cut_into_characters_and_common_ones_are_dropped():
    pages = {"p1": "的港口费用上涨", "p2": "的水泵 阀门", "p3": "的\uff21图书馆"}
    result = ask("eval", texts.beir(pages, {"q": "港口的a"}), "--encoder=bm25", "--protocol=mteb")
    cut = {"p1": "港 口 费 用 上 涨", "p2": "水 泵 阀 门", "p3": "a 图 书 馆"}
    found = {page: score / index.SCALE for page, score in scores_of(result)["q"].items()}
    assert found == pytest.approx(texts.bm25("港 口 a", cut), abs=1e-8)
    assert "chinese" in note(result)


def test_a_vowel_sign_does_not_cut_a_word():
    assert list(terms.ByScript({}).tokens("বাংলা ভাষা।")) == ["বাংলা", "ভাষা"]


@pytest.mark.parametrize("setting", ["pages.language=klingon", "pages.b=2", "pages.windows=1"])
def test_a_wrong_setting_is_refused(setting):
    assert "bm25" in run("eval", "demo", "--encoder=bm25", "--set", setting, code=2).err


@pytest.mark.slow
def test_scifact_ranks_as_bm25s_does_but_for_ties():
    folder = builders.real_data("scifact")
    result = ask("eval", folder, "--encoder=bm25", "--set=pages.terms=mteb")
    assert metrics(result)["ndcg@10"] == pytest.approx(0.6863, abs=0.001)

    packed = (folder / "corpus.jsonl.gz").read_bytes()
    corpus = list(map(json.loads, gzip.decompress(packed).splitlines()))
    row_of = {page["_id"]: row for row, page in enumerate(corpus)}
    _, score = peer([f"{page['title']}\n{page['text']}" for page in corpus])
    queries = map(json.loads, (folder / "queries.jsonl").read_text().splitlines())
    text_of = {query["_id"]: query["text"] for query in queries}
    for query, ours in scores_of(result).items():
        theirs = score(text_of[query])
        in_our_order = theirs[[row_of[page] for page in ours]]
        assert in_our_order == pytest.approx(np.sort(theirs)[::-1][:100], abs=1e-5)
        assert in_our_order == pytest.approx(np.array([*ours.values()]) / index.SCALE, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pool", "reachable"),
    [("en", 0.964), ("ru", 0.953), ("th", 0.942), ("zh", 0.961), ("zh-and-en", 0.963)],
)
def test_xquad_needs_no_settings(pool, reachable):
    result = ask("eval", builders.real_data("xquad") / pool, "--encoder=bm25")
    assert metrics(result)["ndcg@10"] >= reachable - 0.005
