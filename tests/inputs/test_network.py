"""What real networks do to a download, against servers and proxies on loopback."""

import os
import threading
from contextlib import closing
from pathlib import Path

import pytest

from support import builders, results
from support.command import ask, run
from support.hub import Hub
from support.proxies import Proxy, company_certificate
from vdrfreeze.workspace.sources import network, web

TASK, REPOSITORY = "jinavdr/docvqa", "jinaai/docvqa"
SHARD = "data/test-00000-of-00001.parquet"
FILES = {SHARD: builders.parquet(builders.paired_rows(("red", "a"), ("blue", "b")))}


@pytest.fixture(autouse=True)
def plain_network(hub, monkeypatch):
    """No proxy or certificate of this machine applies, and no retry waits."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in network.EXTRA_CERTIFICATES:
            monkeypatch.delenv(name)
    monkeypatch.setattr(web, "RETRY_WAITS", (0, 0))
    monkeypatch.setattr(web, "PATIENT_WAITS", (0,) * 6)
    hub.repositories[REPOSITORY] = dict(FILES)


@pytest.fixture
def other_server():
    with closing(Hub()) as server:
        server.repositories[REPOSITORY] = FILES
        yield server


@pytest.fixture
def tls_hub(monkeypatch):
    with closing(Hub(company_certificate("acme.pem"))) as server:
        server.repositories[REPOSITORY] = FILES
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


def host(server):
    return server.url.partition("//")[2]


def shards(count):
    return {
        f"data/test-{n:05}-of-{count:05}.parquet": builders.parquet(
            builders.paired_rows((f"query {n}", f"page {n}"))
        )
        for n in range(count)
    }


@pytest.mark.parametrize(("setting", "at_once"), [("", 8), ("2", 2)])
def test_several_files_are_downloaded_at_once(hub, monkeypatch, setting, at_once):
    monkeypatch.setenv("VDRFREEZE_DOWNLOADS", setting)
    hub.repositories[REPOSITORY] = shards(16)
    together = threading.Barrier(at_once, timeout=20)  # fewer connections would never pass it
    waiting, seen = set(), []

    def wait_for_the_others(path):
        waiting.add(path)
        seen.append(len(waiting))
        together.wait()
        waiting.remove(path)

    hub.before_download = wait_for_the_others
    assert results.counts(ask("fetch", TASK)["tasks"][0]) == (16, 16, 16)
    assert (max(seen), together.broken) == (at_once, False)


def test_one_wrong_file_stops_the_others_and_keeps_those_that_came(hub, monkeypatch):
    hub.repositories[REPOSITORY] = files = shards(12)
    last = max(files)
    hub.swapped[last] = b"other"
    assert f"{last} does not match its pin" in run("fetch", TASK, code=1).err
    hub.swapped, hub.requests = {}, []
    run("fetch", TASK)
    assert last in hub.downloads
    assert len(hub.downloads) <= 8
    monkeypatch.setenv("VDRFREEZE_DOWNLOADS", "0")
    hub.repositories["jinaai/arxivqa"] = FILES
    assert "VDRFREEZE_DOWNLOADS is '0'" in run("fetch", "jinavdr/arxivqa", code=2).err


def test_an_outage_is_waited_out_only_once_bytes_have_arrived(hub):
    outage = [503] * 5
    hub.faults = list(outage)
    assert f"Check that {host(hub)} can be reached" in run("fetch", TASK, code=3).err
    hub.faults = [("cut", 100), *outage]
    run("fetch", TASK)
    assert hub.faults == []


def test_paging_stays_on_a_mirror(hub, other_server):
    hub.repositories[REPOSITORY] = shards(3)
    hub.page_size, hub.link_host = 1, other_server.url
    assert results.counts(ask("fetch", TASK)["tasks"][0]) == (3, 3, 3)
    assert other_server.requests == []


@pytest.mark.parametrize("faults", [[403], [503] * 3, [("cut", 0)] * 3])
def test_a_failure_at_the_cdn_names_its_host(hub, other_server, faults):
    hub.cdn, other_server.faults = other_server.url, list(faults)
    hub.repositories[REPOSITORY]["README.md"] = b"The Hub serves this, so only it earns patience."
    error = run("fetch", TASK, code=3).err
    assert f"(at {host(other_server)})" in error
    assert "Signature" not in error
    assert "HF_TOKEN" not in error
    run("fetch", TASK)


@pytest.mark.parametrize(
    ("variable", "scheme", "protocol"),
    [
        ("HTTP_PROXY", "http://", "http"),
        ("ALL_PROXY", "socks5://", "socks"),
        ("all_proxy", "socks://", "socks"),
    ],
)
def test_a_proxy_carries_the_downloads(hub, monkeypatch, variable, scheme, protocol):
    with Proxy(hub.url) as proxy:
        monkeypatch.setenv(variable, scheme + proxy.address)
        run("fetch", TASK)
    assert proxy.protocols == {protocol}


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_that_refuses_is_named_and_no_proxy_avoids_it(monkeypatch, scheme):
    with Proxy() as proxy:
        password = "me:secret@" if scheme == "http" else ""
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://{password}{proxy.address}")
        error = run("fetch", TASK, code=3).err
        assert f"through the proxy {proxy.address}" in error
        assert "secret" not in error
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        run("fetch", TASK)


def test_a_proxy_of_an_unknown_kind_is_explained(hub, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks4://me:secret@{host(hub)}")
    error = run("fetch", TASK, code=3).err
    assert "ALL_PROXY is not the address of an HTTP or SOCKS5 proxy" in error
    assert "secret" not in error


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", *network.EXTRA_CERTIFICATES])
def test_a_companys_certificate_is_trusted_once_it_is_named(tls_hub, monkeypatch, variable):
    error = run("fetch", TASK, code=3).err
    assert host(tls_hub) in error
    assert "set SSL_CERT_FILE" in error
    monkeypatch.setenv(variable, "absent.pem")
    assert f"{variable} is absent.pem" in run("fetch", TASK, code=3).err
    monkeypatch.setenv(variable, str(Path("acme.pem").resolve()))
    with Proxy(tls_hub.url) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.address)
        run("fetch", TASK)
    assert proxy.protocols == {"tunnel"}
