"""What systems cost in time and money, and the choice that follows. No test times anything."""

from pathlib import Path

import pytest

import vdrfreeze
from support import builders, texts, toy
from support.command import ask, run, run_in_terminal
from support.results import Forger
from vdrfreeze.progress import Reporter
from vdrfreeze.workspace import timing
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.timing import Call
from vdrfreeze.workspace.workspace import Permissions, Workspace

PAGES = {f"p{n}": f"page w{n} {texts.text_of(n)}" for n in range(200)}
QUERIES = {f"q{n}": f"w{n}" for n in range(200)}


def rows(*arguments):
    return {row["name"]: row for row in ask("show", *arguments)["rows"]}


def test_every_system_has_its_times_also_when_all_was_cached(server):
    pages = builders.text_pdf(*list(PAGES.values())[:5])
    builders.write("docs", {"a.pdf": pages, "questions.csv": "query,document,pages\nw1,a.pdf,2\n"})
    dense = texts.write_dense_package(Path("dense"))
    command = ["eval", "docs", "--encoder=bm25", "--encoder", dense, "--fuse=rrf"]
    command += server.flags("cohere:toy", "--rerank")
    for out in ("first", "cached"):
        made = ask(*command, "--out", out)["results"]
        lexical, neural, fused, reranked = (one["run"]["costs"]["docs"]["full"] for one in made)
        assert fused["query_seconds"][0] >= 0.99 * (
            lexical["query_seconds"][0] + neural["query_seconds"][0]
        )
        assert reranked["query_seconds"][0] > fused["query_seconds"][0]
        assert reranked["page_seconds"].keys() == {
            "reading_text_layers",
            "indexing by bm25",
            "encoding by toy-dense",
            "compressing to full",
        }
        for row in rows(out).values():
            assert 0 < row["seconds_per_query"] <= row["seconds_per_query_p95"]
            assert row["seconds_per_page"] > 0 and row["cost_per_query"] is None
    assert server.sent("page w") == 5  # and none for timing
    assert vdrfreeze.load("cached").rows["seconds_per_query"].null_count == 0


def test_tokens_become_money_at_a_price_that_is_no_part_of_the_id(server):
    bench = texts.beir(dict(list(PAGES.items())[:4]), {"q": "w0", "r": "w1"})
    free = ask("eval", bench, *server.flags(), "--out=free")
    priced = ask("eval", bench, *server.flags(price=2, page_price=0.5), "--out=priced")
    assert free["result_id"] == priced["result_id"]
    (row,) = rows("priced").values()
    assert (row["tokens_per_query"], row["tokens_per_page"]) == pytest.approx((10, 10))
    assert (row["cost_per_query"], row["cost_per_page"]) == pytest.approx((2e-5, 0.5 + 2e-5))
    assert "1,000 queries" in run("show", "priced").out


@pytest.fixture
def stated(key):
    """Gives a call that signs BM25's result with other costs. All of them rank alike."""
    texts.beir(PAGES, QUERIES)

    def sign(name, seconds, *flags, machine="one"):
        run(
            "eval",
            "bench",
            "--encoder=bm25",
            *flags,
            "--name",
            name,
            "--out",
            f"r/{name}",
            "--key",
            key,
        )
        forger = Forger(f"r/{name}", key)
        forger.claims["run"]["machine"] = machine
        forger.claims["run"]["costs"]["bench"]["full"]["query_seconds"] = [seconds]
        forger.sign()

    return sign


LARGER = ("--set=pages.chunk=30", "--set=pages.overlap=20")


def chosen(key, *flags):
    (table,) = ask("show", "r", "--key", f"{key}.pub", *flags)["tables"]
    return table["choice"] and table["choice"]["name"]


def test_among_rows_that_are_as_good_the_much_quicker_is_chosen(stated, key):
    stated("small", 2.8)
    stated("quick", 0.0014, *LARGER)
    assert chosen(key) == "quick"
    assert chosen(key, "--budget=5s") == "small"
    assert chosen(key, "--budget=200ms", "--budget=1MB") == "quick"
    assert chosen(key, "--budget=1ms") is None
    shown = run_in_terminal("show", "r", "--key", f"{key}.pub", "--baseline=small").out
    assert "1.4 ms" in shown and max(map(len, shown.splitlines())) <= 80
    run("report", "r", "--key", f"{key}.pub", "--out=r.html")
    assert "against time a query" in Path("r.html").read_text()
    stated("small", 0.004)  # a difference that nobody notices
    assert chosen(key) == "small"


def test_times_from_another_kind_of_machine_are_not_compared(stated, key):
    stated("small", 2.8)
    stated("quick", 0.0014, *LARGER, machine="another")
    assert chosen(key) == "small"
    assert "another kind of machine" in run("show", "r").out


def test_a_policy_can_have_a_ceiling_on_time(stated, key):
    stated("slow", 2.8)
    for seconds, code in ((3, 0), (0.2, 1)):
        rules = f'keys = ["{key}.pub"]\nallow_unpinned = true\n'
        rules += f"[[ceilings]]\nseconds_per_query = {seconds}\n"
        Path("policy.toml").write_text(rules)
        shown = run("verify", "r/slow", "--policy=policy.toml", code=code)
    assert "2.8 s > 0.2" in shown.out


def test_a_checkpoint_is_scored_without_a_folder_or_its_vectors():
    bench = builders.documents()
    passing = vdrfreeze.evaluate(bench, toy.Mine(), sign=False)
    assert (
        passing["path"] is None
        and not Path("manifests").exists()
        and not Path("home/keys").exists()
    )
    kept = vdrfreeze.evaluate(bench, toy.Mine())
    assert (
        kept["run"]["computed"]["encoding_pages"] == 5 and not kept["run"]["computed"]["rendering"]
    )
    assert passing["score"] == kept["score"] == kept["tasks"][0]["results"][0]["metrics"]["ndcg@10"]


def test_load_gives_the_queries_text_where_the_store_has_it(encoder, new_home):
    run("eval", builders.documents(), "--encoder", encoder)
    assert vdrfreeze.load("manifests").queries["text"].to_pylist() == [
        "red barn",
        "blue sky",
        "green hill",
    ]
    new_home()
    assert vdrfreeze.load("manifests").queries["text"].null_count == 3


def test_a_models_time_is_from_its_latest_calls_of_the_nearest_size():
    ws = Workspace(Machine(Reporter()), Permissions())
    assert timing.seen(ws, "model", [Call(20, 0.1)], 20) == [0.1]
    assert timing.seen(ws, "model", [Call(20, 0.3)], 20) == [0.3]
    assert timing.seen(ws, "model", [Call(1, 0.2)], 20) == [0.3]  # which only topped up a list
    assert timing.seen(ws, "model", [], 40) == [0.6]


def test_prices_show_in_a_dry_run_and_hold_for_other_data(server):
    bench = texts.beir(dict(list(PAGES.items())[:4]), {"q": "w0"})
    command = ["eval", bench, *server.flags(page_price=0.5)]
    assert "at a cost of about 2" in run(*command, "--dry-run").out
    run(*command, "--out=first")
    texts.beir(dict(list(PAGES.items())[:5]), {"q": "w0"})
    run("rerun", "first", "--on", bench, "--allow-host=127.0.0.1", "--out=second")
    assert [row["cost_per_page"] for row in rows("second").values()] == [0.5]
