"""The page for labelling, in a real browser and by keyboard alone."""

import random
import re
import signal
from pathlib import Path

import httpx2 as httpx
import pytest
from playwright.sync_api import expect

from support import builders
from support.command import ask, run, start
from support.results import findings, lines

WORDS = ["pump", "valve", "belt", "motor", "gasket", "<img src=x>"]


@pytest.fixture
def label():
    """Six questions, which each find eleven of twelve pages. Gives a call that starts a server."""
    pages = [f"part {n}" for n in range(11)] + ["the hidden appendix"]
    queries = "".join(f"{word} part\n" for word in WORDS)
    builders.write("docs", {"a.pdf": builders.text_pdf(*pages), "queries.txt": queries})
    run("eval", "docs", "--encoder=bm25", "--out=pool")
    processes = []

    def serve():
        processes.append(start("label", "pool", "--by=ann"))
        return processes[-1], re.search(r"http\S+", processes[-1].stderr.readline())[0]

    yield serve
    for process in processes:
        process.kill()
        process.communicate()


def opened(browser, url):
    page = browser.new_page()
    page.goto(url)
    return press(page)


def press(page, *keys):
    for key in (*keys, None):
        expect(page.locator("body")).to_have_attribute("aria-busy", "false")
        if key:
            page.keyboard.press(key)
    return page


def pair(page):
    return str(WORDS.index(page.inner_text("h1").removesuffix(" part"))), page.inner_text("#name")


def scored():
    result = ask("eval", "docs", "--encoder=bm25")
    return result, {
        (j["query"], page): g for j in lines(result, "judgments") for page, g in j["grades"]
    }


@pytest.mark.slow
def test_fifty_pairs_survive_a_reload_two_tabs_and_a_killed_server(browser, label):
    process, url = label()
    page = opened(browser, url)
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    given = {}
    keys = random.Random(0)
    for number in range(50):
        if number == 12:
            press(page, "2", "u")
        if number == 15:
            page.reload()
            assert all(one.startswith(url) for one in requested)
        if number == 20:
            first, page = page, opened(browser, url)
        if number == 25:
            page = first
            page.reload()
        if number == 33:
            process.kill()
            process.wait()
            expect(press(page, "2").locator("#error")).to_contain_text("has stopped")
            process, url = label()
            page = opened(browser, url)
        shown = pair(press(page))
        assert shown not in given
        given[shown] = keys.randrange(3)
        press(page, str(given[shown]))
    assert len({query for query, _ in given}) == 5  # whole queries
    process.send_signal(signal.SIGINT)
    assert "5 of 6" in process.communicate()[0] and process.returncode == 0
    assert scored()[1] == given


def test_a_question_is_reworded_or_dropped_and_a_page_is_found(browser, label):
    page = opened(browser, label()[1])
    dropped, _ = pair(page)
    query, _ = pair(press(page, "x"))
    press(page, "/").keyboard.type("appendix")
    press(page, "Enter", "Enter", "2", "e", "Control+a").keyboard.type("=hidden appendix")
    assert press(page, "Enter").inner_text("h1") == "=hidden appendix"
    result, grades = scored()
    assert grades == {(query, "a.pdf#page=12"): 2} and query != dropped
    assert result["tasks"][0]["results"][0]["metrics"]["hit@1"] == 1
    assert findings(result["tasks"][0]).keys() >= {"dropped-queries", "reworded-queries"}


def test_only_its_own_address_reaches_it_and_it_shows_no_models_grade(label):
    Path("docs/judgments.csv").write_text("query,page,grade,by\n0,a.pdf#page=1,2,model:secret\n")
    _, url = label()
    root = url.rsplit("/", 2)[0]
    action = {"kind": "drop", "query": "0"}
    assert (
        httpx.get(f"{root}/view").status_code
        == httpx.post(f"{root}/x/act", json=action).status_code
        == 404
    )
    assert httpx.get(f"{url}view", headers={"Host": "other.example:80"}).status_code == 404
    assert (
        httpx.post(f"{url}act", json={"kind": "grade", "query": "0", "grade": 9}).status_code == 400
    )
    view = httpx.get(f"{url}view")
    assert view.json()["queries"] == 6 and not re.search("secret|bm25", view.text)
    assert len(Path("docs/judgments.csv").read_text().splitlines()) == 2
