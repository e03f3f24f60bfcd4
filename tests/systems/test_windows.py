"""Long pages: the windows in which text models read them, and the count of what is cut."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import builders, library, results, texts
from support.command import ask, run
from vdrfreeze.models.windows import Tokenized

# The stand-in reads 64 words. The answer is in the last 50 of 150.
PAGES = {"long": "sky " * 100 + "barn " * 50, "short": "barn hill"}
QUERIES = {"q": "barn"}


@pytest.fixture
def python():
    texts.beir(PAGES, QUERIES)
    builders.write("model", library.model_files(modality="text", tokenizer=True))
    builders.write("reranker", library.reranker_files(cosine=True, tokenizer=True))
    return library.interpreter()


def cut(result):
    findings = result["tasks"][0]["findings"]
    return [(f["examples"], f["message"]) for f in findings if f["kind"] == "cut-pages"]


def lost(pages, tokens):
    return [(pages, f"pages too long for the model, which left {tokens} tokens of them unread")]


def order(result):
    return results.lines(result, "rankings")[0]["pages"]


@given(st.text("ab ", max_size=400), st.integers(1, 70), st.booleans())
def test_every_token_is_in_a_window_that_fits(text, room, overlaps):
    offsets = [match.span() for match in re.finditer(r"\S", text)]
    page = Tokenized(text, offsets, room)
    held = [[o for o in offsets if a <= o[0] < b] for a, b in page.spans("all", overlaps)]
    assert max(map(len, held)) <= room
    assert {token for window in held for token in window} == set(offsets)
    assert overlaps or sum(map(len, held)) == len(offsets)
    assert page.unread("all", overlaps) == 0
    assert page.unread(2, overlaps) == len(set(offsets).difference(*held[:2]))


def test_windows_are_even_and_end_between_words():
    text = " ".join(["abc"] * 100)
    page = Tokenized(text, [match.span() for match in re.finditer(r"\S", text)], 256)
    assert [text[a:b].split() for a, b in page.spans("all", False)] == [["abc"] * 50] * 2
    # 300 tokens and an overlap of 31 make two windows of 55 words.
    assert [text[a:b].split() for a, b in page.spans("all", True)] == [["abc"] * 55] * 2
    assert page._replace(room=300).spans("all", True) == [(0, len(text))]


def test_an_encoder_reads_the_end_of_a_long_page_unless_it_is_told_to_cut(python, key):
    command = ["eval", "bench", "--encoder=st:model", "--index=full", "--python", python]
    whole = ask(*command)
    assert (order(whole), cut(whole)) == (["long", "short"], [])
    assert whole["encoder"]["settings"]["pages.windows"] == "all"

    first = ask(*command, "--set=pages.windows=1", "--key", key)
    assert (order(first), cut(first)) == (["short", "long"], lost(["long"], 150 - 64))
    assert "pages.windows" not in first["encoder"]["settings"]
    verify = ["verify", first["path"], "--depth=encoder", "--python", python, "--key", f"{key}.pub"]
    run(*verify)
    forger = results.Forger(first["path"], key)
    forger.claims["tasks"][0]["findings"] = []
    forger.sign()
    assert "cut-pages is signed with 0, and has 1" in run(*verify, code=1).out


@pytest.mark.slow
def test_a_reranker_takes_the_best_window(python):
    command = ["eval", "bench", "--encoder=bm25", "--rerank=st:reranker", "--python", python]
    whole = ask(*command)["results"][1]
    assert (order(whole), cut(whole)) == (["long", "short"], [])
    first = ask(*command, "--set=rerank:pages.windows=1")["results"][1]
    assert (order(first), cut(first)) == (["short", "long"], lost(["long"], 150 - 63))
    for result in (whole, first):
        run("verify", result["path"], "--depth=encoder", "--python", python)


@pytest.mark.slow
def test_a_result_from_before_windows_verifies_and_is_told_what_it_cut(python, key):
    flags = ["--python", python, "--set=pages.windows=1", "--key", key]
    result = ask("eval", "bench", "--encoder=st:model", "--index=full", *flags)
    forger = results.Forger(result["path"], key)
    forger.claims["tasks"][0]["findings"] = []
    forger.claims["run"]["versions"]["readers"] = "3"
    forger.sign()
    flags = ["--depth=encoder", "--python", python, "--key", f"{key}.pub"]
    assert "left 86 tokens" in str(ask("verify", result["path"], *flags))


def test_a_dense_package_counts_what_follows_its_last_window(tmp_path):
    texts.beir({"long": "b" * 600, "short": "barn"}, QUERIES)
    command = ["eval", "bench", "--encoder", texts.write_dense_package(tmp_path / "dense")]
    whole = ask(*command)
    assert cut(whole) == []
    assert ask(*command, "--set=pages.windows=all")["result_id"] == whole["result_id"]
    two = ask(*command, "--set=pages.windows=2")
    assert cut(two) == lost(["long"], 600 - 2 * 254)
    run("verify", two["path"], "--depth=encoder")
