"""A live search service, and run files that name queries and pages as people do."""

from pathlib import Path

import pytest

from support import builders
from support.command import ask, run
from support.results import findings, lines, metrics
from support.served import Refusal

FILE = """version = 1
url = "{url}/search"
body = {{ text = "{{query}}", size = "{{top}}" }}
hits = "results"
document = "meta.file"
page = "meta.page"
"""
HITS = {
    "red barn": [("a.pdf", 1), ("a.pdf", 1), ("b.pdf", 1)],
    "blue sky": [("s3://bucket/a.pdf", 3), ("C:\\docs\\a.pdf", 2)],
    "green hill": [("b.pdf", 2), ("gone.pdf", 4)],
}


@pytest.fixture
def score(server):
    def answer(request):
        hits = server.hits[request.body["text"]][: int(request.body["size"])]
        return {
            "results": [{"meta": {"file": name, "page": page}, "score": 1} for name, page in hits]
        }

    def command(more="", change=lambda text: text):
        Path("live.toml").write_text(change(FILE.format(url=server.url)) + more)
        return ["score", "bench", "--service=live.toml", "--allow-host", server.host]

    builders.documents()
    server.hits = dict(HITS)
    server.routes["/search"] = answer
    return command


@pytest.mark.parametrize("verb", ["body", "params"])
@pytest.mark.parametrize("more", ["", 'score = "score"'])
def test_its_order_is_kept_and_what_is_odd_is_counted(score, verb, more):
    result = ask(*score(more, lambda text: text.replace("body", verb)))
    assert metrics(result)["ndcg@10"] == 1
    assert lines(result, "rankings")[1]["pages"] == ["a.pdf#page=3", "a.pdf#page=2"]
    assert findings(result["tasks"][0]) == {"unknown-pages": 1, "merged-chunks": 1}
    assert "ms at the 95th percentile" in str(result["tasks"][0]["results"][0]["notes"])


def test_it_is_asked_again_on_every_run(score, server):
    run(*score())
    server.hits["red barn"] = [("b.pdf", 1)]
    assert metrics(ask(*score()))["hit@10"] == pytest.approx(2 / 3)


def test_it_is_asked_for_more_until_the_pages_are_distinct(score, server):
    server.hits["red barn"] = [("b.pdf", 1)] * 150 + [("a.pdf", 1)]
    assert lines(ask(*score()), "rankings")[0]["pages"] == ["b.pdf#page=1", "a.pdf#page=1"]
    assert [r.body["size"] for r in server.requests if r.body["text"] == "red barn"] == [100, 400]


def test_a_query_is_a_value_and_never_syntax(score, server):
    query = 'a "b" \\ {top} {env:HOME}'
    quoted = query.replace('"', '""')
    builders.documents(questions=f'query,document,pages\n"{quoted}",a.pdf,1\n')
    server.hits[query] = [("a.pdf", 1)]
    assert metrics(ask(*score()))["ndcg@10"] == 1


def test_a_failed_query_stops_the_signing_and_only_it_is_asked_again(score, server):
    def refuse(request):
        if request.body["text"] == "blue sky":
            raise Refusal(400, {"error": "shard down"})

    server.before = refuse
    assert "shard down" in run(*score(), code=3).err
    assert not Path("manifests").exists()
    server.before = lambda request: None
    run(*score())
    assert len(server.requests) == 4


def test_pages_that_are_counted_from_0_are_noticed(score, server):
    server.hits = {query: [(name, page - 1) for name, page in hits] for query, hits in HITS.items()}
    assert "first_page = 0" in run(*score(), code=2).err
    assert metrics(ask(*score("first_page = 0")))["ndcg@10"] == 1


def test_it_needs_its_host_allowed_and_its_key_is_not_signed(score, server, monkeypatch):
    command = score('headers = { Authorization = "Bearer {env:TOKEN}" }')
    assert "--allow-host" in run(*command[:-2], code=3).err
    assert "TOKEN is not set" in run(*command, code=3).err
    assert server.requests == []
    monkeypatch.setenv("TOKEN", "marker-0123")
    assert "marker" not in run(*command, "--json").out
    assert server.requests[0].headers["authorization"] == "Bearer marker-0123"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"results"', '"hits"', "no list at `hits`, only results"),
        ("meta.file", "meta.name", "no text at `meta.name`"),
        ("meta.page", "meta.[", "live.toml"),
        ("{query}", "", "has {query}"),
    ],
)
def test_a_mistaken_file_is_named(score, old, new, words):
    outcome = run(*score(change=lambda text: text.replace(old, new)), code=None)
    assert outcome.code and words in outcome.err


def test_a_run_may_name_queries_by_text_and_pages_by_document():
    rows = "red barn,a.pdf,1,3\nblue sky,a.pdf,2,2\nblue sky,a.pdf,3,1\ngreen hill,docs/b.pdf,2,1\n"
    Path("run.csv").write_text(f"query,document,page,score\n{rows}")
    assert metrics(ask("score", builders.documents(), "--run=run.csv"))["ndcg@10"] == 1


def test_any_form_of_run_may_name_a_query_by_its_text():
    Path("run.json").write_text('{"Red  barn ": {"a.pdf#page=1": 1}}')
    assert metrics(ask("score", builders.documents(), "--run=run.json"))["hit@1"] == 1 / 3
