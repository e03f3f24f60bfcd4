"""Served encoders and rerankers: every shape, an unreliable server, and one that fails silently."""

import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import vdrfreeze
from support import builders, served, texts
from support.command import ask, run, start
from support.results import findings, lines
from support.served import SHAPES, Refusal

PAGES = {f"p{n}": f"{texts.text_of(n)} private" for n in range(12)}
QUERIES = {"q1": "red barn", "q2": "blue sky", "q3": "green hill"}
KEY = "sk-marker-0123456789"


@pytest.fixture
def bench():
    return texts.beir(PAGES, QUERIES)


def ranked(result):
    return [ranking["pages"] for ranking in lines(result, "rankings")]


def by_cosine(pages=PAGES):
    return [sorted(pages, key=lambda p: -texts.cosine(q, pages[p])) for q in QUERIES.values()]


def is_users(request):
    return any("private" in str(one) for one in served.inputs(request.body))


def failing(server, *faults):
    """Have the next requests with the user's pages fail in these ways."""
    left = list(faults)

    def before(request):
        if is_users(request) and left:
            fault = left.pop(0)
            if isinstance(fault, Exception):
                raise fault
            time.sleep(fault)

    server.before = before


@pytest.mark.parametrize("model", SHAPES)
def test_each_shape_ranks_by_its_vectors_and_pays_once(server, bench, model):
    first = ask("eval", bench, *server.flags(model))
    assert ranked(first) == by_cosine()
    assert ask("eval", bench, *server.flags(model))["result_id"] == first["result_id"]
    assert server.sent("private") == len(PAGES)


@pytest.mark.parametrize("model", sorted(SHAPES.keys() - {"gemini:toy"}))
def test_each_shape_reranks(server, bench, model):
    dense = texts.write_dense_package(Path("dense"))
    command = ["eval", bench, "--encoder", dense, "--set=queries.prefix=zzzzzzzz"]
    parent, result = ask(*command, *server.flags(model, "--rerank"))["results"]
    assert ranked(parent) != ranked(result) == by_cosine()
    ask(*command, *server.flags(model, "--rerank"))
    assert server.sent("private") == len(PAGES) * len(QUERIES)


@pytest.mark.parametrize("model", sorted(SHAPES.keys() - {"tei:toy"}))
def test_each_shape_that_takes_images_ranks_as_the_package_does(server, encoder, model):
    result = ask("eval", builders.documents(), *server.flags(model, reads="pixels"))
    assert ranked(result) == ranked(ask("eval", "bench", "--encoder", encoder))


@pytest.mark.parametrize("model", ["vllm:toy", "jina:toy"])
def test_many_vectors_are_ranked_by_maxsim_and_compressed(server, bench, model):
    server.is_multi = model == "vllm:toy"  # which is found out
    settings = {} if server.is_multi else {"layout": "multi-vector"}
    scores = ask("eval", bench, *server.flags(model, **settings))["tasks"][0]["results"]
    assert [score["index"] for score in scores] == ["full", "hac:k=32"]
    assert scores[0]["vectors"] == sum(len(text.split()) for text in PAGES.values())


def test_the_address_is_no_part_of_the_identity(server, bench):
    other = served.Served()
    ids = {ask("eval", bench, *one.flags())["result_id"] for one in (server, other)}
    other.close()
    assert len(ids) == 1 and other.sent("private") == 0


def test_batches_keep_to_the_limit_and_several_are_in_flight(server, bench):
    together = threading.Barrier(4, timeout=20)
    server.before = lambda request: is_users(request) and together.wait()
    run("eval", bench, *server.flags(batch=3))
    assert [len(r.body["input"]) for r in server.requests if is_users(r)] == [3] * 4


@pytest.mark.parametrize(
    "fault",
    [Refusal(503, {}), Refusal(408, {}), ConnectionError(), 0.6],
    ids=["overloaded", "408", "dropped", "timeout"],
)
def test_a_passing_fault_is_retried(server, bench, fault):
    failing(server, fault)
    assert ranked(ask("eval", bench, *server.flags(timeout=0.4))) == by_cosine()


@pytest.mark.parametrize("header", [{"retry-after-ms": "700"}, {"Retry-After": "0.7"}])
def test_throttling_is_obeyed(server, bench, header):
    failing(server, Refusal(429, {}, header))
    run("eval", bench, *server.flags())
    refused, again = filter(is_users, server.requests)
    assert again.at - refused.at >= 0.7


@pytest.mark.parametrize(
    ("status", "body", "attempts"),
    [
        (400, {"error": {"message": "no such luck"}}, 1),
        (401, {"detail": "no such luck"}, 1),
        (500, {"error": "no such luck"}, 6),
        (429, {"error": {"message": "no such luck", "code": "insufficient_quota"}}, 1),
    ],
)
def test_a_lasting_fault_gives_the_servers_own_words(server, bench, status, body, attempts):
    failing(server, *[Refusal(status, body)] * 99)
    assert "no such luck" in run("eval", bench, *server.flags(), code=3).err
    assert sum(map(is_users, server.requests)) == attempts


def test_a_shuffled_reply_is_put_in_order(server, bench):
    server.after = lambda _, reply: reply | {"data": reply["data"][::-1]}
    assert ranked(ask("eval", bench, *server.flags())) == by_cosine()


def test_a_run_that_failed_asks_only_for_the_rest(server, bench):
    failing(server, 0, 0, Refusal(400, {}))
    run("eval", bench, *server.flags(batch=3, in_flight=1), code=3)
    run("eval", bench, *server.flags(batch=3, in_flight=1))
    assert server.sent("private") == len(PAGES) + 3


def test_ctrl_c_keeps_the_replies_that_were_on_their_way(server, bench):
    arrived, released = threading.Semaphore(0), threading.Event()

    def hold(request):
        if is_users(request):
            arrived.release()
            released.wait(20)

    server.before = hold
    command = ["eval", bench, *server.flags(batch=2, in_flight=2)]
    process = start(*command)
    assert arrived.acquire(timeout=30) and arrived.acquire(timeout=30)
    process.send_signal(signal.SIGINT)
    assert any("on their way" in line for line in process.stderr)
    released.set()
    assert "Traceback" not in process.communicate()[1] and process.returncode == 130
    assert server.sent("private") == 4
    assert ranked(ask(*command)) == by_cosine()
    assert server.sent("private") == len(PAGES)


def each_vector(change):
    return lambda data: [one | {"embedding": change(one["embedding"])} for one in data]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data[1:], "11 outputs for 12 inputs"),
        (lambda data: [data[0], *data[:-1]], "did not number"),
        (each_vector(lambda vector: vector[1:]), "1 by 11"),
        (each_vector(lambda vector: [vector, vector]), "2 by 12"),
        (each_vector(lambda vector: [float("nan"), *vector[1:]]), "NaN"),
        (each_vector(lambda vector: [None, *vector[1:]]), "NaN"),
        (each_vector(lambda vector: {"a": 1}), "no array"),
    ],
)
def test_a_broken_reply_is_refused_and_not_kept(server, bench, change, words):
    server.after = lambda r, reply: (
        reply | {"data": change(reply["data"])} if is_users(r) else reply
    )
    assert words in run("eval", bench, *server.flags(), code=1).err
    assert not Path("manifests").exists()
    server.after = lambda _, reply: reply
    assert ranked(ask("eval", bench, *server.flags())) == by_cosine()


def test_a_server_that_ignores_images_is_refused(server):
    server.vector = lambda given: served.vector(given if isinstance(given, str) else "image")
    flags = server.flags(reads="pixels")
    assert "ignores their images" in run("eval", builders.documents(), *flags, code=1).err


def test_dimensions_are_sent_and_a_server_that_ignores_them_is_refused(server, bench):
    assert (
        ask("eval", bench, *server.flags(dimensions=8))["tasks"][0]["results"][0]["bytes_per_page"]
        == 16
    )
    server.before = lambda request: request.body.pop("dimensions")
    assert "ignores dimensions=4" in run("eval", bench, *server.flags(dimensions=4), code=1).err


LONG = PAGES | {"p0": "oak fox " * 150 + "red barn " * 150, "p1": " "}


def test_a_server_that_cuts_text_silently_is_refused(server):
    server.vector = lambda text: served.vector(" ".join(text.split()[:256]))
    assert "does not say so" in run("eval", texts.beir(LONG, QUERIES), *server.flags(), code=1).err
    assert server.sent("private") == 0
    run("eval", "bench", *server.flags(**{"pages.chunk": 100}))


def test_a_page_that_is_refused_as_too_long_is_read_whole_and_an_empty_one_is_not_sent(server):
    def strictly(text):
        if not 0 < len(text.split()) <= 256:
            raise Refusal(
                500 if text.strip() else 400, {"error": {"message": "input is too large"}}
            )
        return served.vector(text)

    server.vector = strictly
    result = ask("eval", texts.beir(LONG, QUERIES), *server.flags())
    hits = ask("search", result["path"], "red barn", "--top=12", "--allow-host", server.host)[
        "hits"
    ]
    scores = {hit["page"]: hit["score"] for hit in hits}
    assert scores["p0"] == pytest.approx(texts.cosine("red barn", "red barn " * 99), abs=0.01)
    assert ranked(result)[0][-1] == "p1"
    assert findings(result["tasks"][0])["pages-without-text"] == 1


def test_noise_keeps_the_cache_and_another_model_does_not(server, bench):
    random = np.random.default_rng(0)
    server.vector = lambda text: served.vector(text) + random.normal(size=12) * 1e-4
    ids = {ask("eval", bench, *server.flags())["result_id"] for _ in range(3)}
    assert len(ids) == 1 and server.sent("private") == len(PAGES)
    server.vector = lambda text: served.vector(text.replace("e", "a"))
    assert "has changed" in run("eval", bench, *server.flags()).err
    assert server.sent("private") == 2 * len(PAGES)


def test_a_dry_run_counts_what_would_leave_and_sends_nothing(server, bench):
    def traffic():
        plan = ask("eval", bench, *server.flags(batch=5), "--dry-run")
        return plan["systems"][0]["forecast"]["traffic"]

    before = traffic()
    assert server.requests == []
    assert [before[key] for key in ("host", "pages", "queries", "requests")] == [
        server.host,
        12,
        3,
        4,
    ]
    assert before["tokens"] >= sum(len(text.split()) for text in PAGES.values())
    run("eval", bench, *server.flags())
    assert traffic()["requests"] == 0


def test_a_vendors_key_does_not_go_to_another_host(server, bench, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    run("eval", bench, *server.flags())
    assert KEY not in str(server.requests)


def test_a_key_is_in_no_file_or_message_and_follows_no_redirect(server, bench, monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    flags = server.flags(key_env="MINE")
    failing(server, Refusal(401, {"error": f"{KEY} is wrong"}))
    assert KEY not in run("eval", bench, *flags, code=3).err
    elsewhere = served.Served()
    failing(server, Refusal(307, {}, {"Location": f"{elsewhere.url}/v1/embeddings"}))
    assert "never followed" in run("eval", bench, *flags, code=3).err
    elsewhere.close()
    assert elsewhere.requests == []
    assert KEY not in run("eval", bench, *flags, "--json").out
    assert {request.headers["authorization"] for request in server.requests} == {f"Bearer {KEY}"}
    assert not any(KEY.encode() in one.read_bytes() for one in Path().rglob("*") if one.is_file())


def test_an_address_from_a_file_needs_allow_host(server, bench):
    system = f'[systems.a]\nencoder = "openai:toy"\nset.url = "{server.url}/v1"\n'
    Path("e.toml").write_text(f'version = 1\nbenchmarks = ["./bench"]\n{system}')
    assert f"--allow-host {server.host}" in run("run", "e.toml", code=3).err
    assert "offline" in run("run", "e.toml", "--allow-host", server.host, "--offline", code=3).err
    assert server.requests == []
    run("run", "e.toml", "--allow-host", server.host)


@pytest.mark.parametrize("flag", ["--encoder", "--rerank"])
def test_a_sensitive_task_is_sent_only_with_the_flag(server, bench, flag):
    builders.write(bench, {"benchmark.toml": '[mine]\nlayout = "beir"\nsensitive = true\n'})
    command = [
        "eval",
        bench,
        *(["--encoder=bm25"] * (flag == "--rerank")),
        *server.flags(flag=flag),
    ]
    assert "--sensitive" in run(*command, code=2).err
    assert server.sent("private") == 0
    run(*command, "--sensitive")


def test_it_verifies_to_scores_alone_and_deeper_with_its_host(server, bench):
    path = ask("eval", bench, *server.flags())["path"]
    server.requests.clear()
    run("verify", path, "--depth=scores")
    assert "--allow-host" in run("verify", path, "--depth=encoder", code=3).out
    assert server.requests == []
    run("verify", path, "--depth=encoder", "--allow-host", server.host)
    run("rerun", path, "--allow-host", server.host)
    assert (
        ask("search", path, "red barn", "--allow-host", server.host)["hits"][0]["page"]
        == by_cosine()[0][0]
    )
    server.vector = lambda text: served.vector(text.replace("e", "a"))
    run("verify", path, "--depth=encoder", "--allow-host", server.host, code=1)


def test_a_policy_must_allow_it(server, bench, key):
    path = ask("eval", bench, *server.flags(), "--key", key)["path"]
    rules = f'keys = ["{key}.pub"]\nallow_unpinned = true\n'
    floor = "[[floors]]\nat_least = 0.01\n"
    Path("policy.toml").write_text(rules + floor)
    assert "allow_served" in run("verify", path, "--policy=policy.toml", code=1).out
    Path("policy.toml").write_text(f"{rules}allow_served = true\n{floor}")
    run("verify", path, "--policy=policy.toml")


def test_a_noisy_object_pays_once():
    class Noisy(texts.TextObject):
        def encode_pages(self, words):
            seen.extend(one for one in words if "private" in one)
            return [one + random.normal(size=12) * 1e-4 for one in super().encode_pages(words)]

    seen, random = [], np.random.default_rng(0)
    ids = {vdrfreeze.evaluate(texts.beir(PAGES, QUERIES), Noisy())["result_id"] for _ in range(3)}
    assert len(ids) == 1 and len(seen) == len(PAGES)


def test_an_object_that_differs_only_on_long_pages_gets_no_stale_vectors():
    class Chunked(texts.TextObject):
        def __init__(self, size):
            self.size = size

        def encode_pages(self, words):
            return [
                [texts.vector(t[n : n + self.size]) for n in range(0, len(t), self.size)]
                for t in words
            ]

    bench = texts.beir({name: text * 30 for name, text in PAGES.items()}, QUERIES)
    results = (vdrfreeze.evaluate(bench, Chunked(size), indexes="full") for size in (500, 1000))
    small, large = (result["tasks"][0]["results"][0]["vectors"] for result in results)
    assert small > large


def test_a_function_reranks_and_another_of_its_name_gets_no_stale_scores(bench):
    def evaluate(sign):
        def score(query, pages):
            return [sign * texts.cosine(query, page) for page in pages]

        result = vdrfreeze.evaluate(bench, texts.TextObject(), rerank=score)["results"][1]
        vdrfreeze.verify(result["path"], depth="encoder", encoder=texts.TextObject(), rerank=score)
        return ranked(result)

    assert evaluate(1) == by_cosine() == [pages[::-1] for pages in evaluate(-1)]


def test_a_reranker_that_reads_the_whole_list_is_given_it_whole(bench):
    def by_place(query, pages):
        return list(range(len(pages)))

    for top in (3, 6):
        parent, result = vdrfreeze.evaluate(bench, texts.TextObject(), rerank=by_place, top=top)[
            "results"
        ]
        assert [pages[:top] for pages in ranked(result)] == [p[:top][::-1] for p in ranked(parent)]
    vdrfreeze.verify(result["path"], depth="encoder", encoder=texts.TextObject(), rerank=by_place)


def test_functions_that_agree_on_the_probes_share_no_scores(bench):
    def best(word):
        def score(query, pages):
            return [texts.cosine(query, page) + 9 * (page == word) for page in pages]

        return ranked(vdrfreeze.evaluate(bench, texts.TextObject(), rerank=score)["results"][1])[0][
            0
        ]

    assert [best(PAGES[page]) for page in ("p3", "p7")] == ["p3", "p7"]


def test_search_refuses_an_index_of_an_earlier_model(server, bench):
    path = ask("eval", bench, *server.flags())["path"]
    server.vector = lambda text: served.vector(text.replace("e", "a"))
    assert (
        "not that which made" in run("search", path, "oak", "--allow-host", server.host, code=1).err
    )
