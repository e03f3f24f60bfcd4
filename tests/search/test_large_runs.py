"""Large pools and sweeps: shared passes, memory that no index adds to, and a manifest that fits."""

import tracemalloc
import weakref
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from support import builders
from support.command import ask, run
from vdrfreeze import digests, limits
from vdrfreeze.benchmarks.tables import sheet
from vdrfreeze.formats.manifest import FILE_NAME
from vdrfreeze.results import publish, result_vectors
from vdrfreeze.retrieval import search
from vdrfreeze.systems import imported_vectors
from vdrfreeze.systems.late_interaction import LateInteraction
from vdrfreeze.workspace import timing
from vdrfreeze.workspace.store import refs, vector_store
from vdrfreeze.workspace.store.refs import RefTable, VectorRef
from vdrfreeze.workspace.store.vector_store import VectorStore

LANGUAGES = ("english", "french", "german")


def three_languages(queries=6):
    """Write one pool with a task for each language. Each query has a category of its own."""
    random = np.random.default_rng(0)
    rows = "".join(f"q{n},text {n},{LANGUAGES[n % 3]},kind {n}\n" for n in range(queries))
    tasks = "".join(
        f'[bench.tasks.{name}]\nwhere = {{ language = "{name}" }}\n' for name in LANGUAGES
    )
    files = 'files = { corpus = ["corpus.csv"], queries = ["queries.csv"], qrels = ["qrels.txt"] }'
    builders.write(
        "bench",
        {
            "benchmark.toml": f'[bench]\nlayout = "beir"\n{files}\n{tasks}',
            "corpus.csv": "corpus-id\n" + "".join(f"p{n}\n" for n in range(9)),
            "queries.csv": f"query-id,query,language,category\n{rows}",
            "qrels.txt": "".join(f"q{n} 0 p{n % 9} 1\n" for n in range(queries)),
        },
    )
    of_pages = {f"p{n}": random.normal(size=(5, 8)) for n in range(9)}
    of_queries = {f"q{n}": random.normal(size=(3, 8)) for n in range(queries)}
    for name in LANGUAGES:
        builders.vectors(f"vectors/{name}", of_pages, of_queries)
    return ["eval", "bench", "--embeddings", "vectors"]


def test_the_languages_of_a_domain_share_one_pass_over_its_pages(new_home, monkeypatch):
    def counted(self, *arguments, honest=VectorStore.blocks, **options):
        passes.append(len(arguments[0]))
        return honest(self, *arguments, **options)

    passes = []
    command = [*three_languages(), "--index=full"]
    monkeypatch.setattr(VectorStore, "blocks", counted)
    monkeypatch.setattr(timing, "of_each", lambda *_: [1.0])  # which searches for single queries
    together = ask(*command)
    assert passes == [9]
    assert together["run"]["computed"]["scoring"] == 6 * 9
    costs = [of_task["full"] for of_task in together["run"]["costs"].values()]
    assert [cost["queries_per_second"] > 0 for cost in costs] == [True] * 3

    new_home()
    monkeypatch.setattr(search.Search, "share", lambda *_: None)
    assert ask(*command)["result_id"] == together["result_id"]
    assert len(passes) == 1 + 3


def test_a_result_that_could_be_too_large_to_verify_is_refused_before_the_work(monkeypatch):
    def noted(*arguments, honest=publish.upper_bound):
        bounds.append(honest(*arguments))
        return bounds[-1]

    bounds = []
    monkeypatch.setattr(publish, "upper_bound", noted)
    command = [*three_languages(queries=60), "--index=full:d=4/6/8"]
    size = (Path(ask(*command)["path"]) / FILE_NAME).stat().st_size
    assert size < bounds[0] < 2.5 * size

    monkeypatch.setattr(limits, "MANIFEST_BYTES", size - 1)
    monkeypatch.setattr(LateInteraction, "retrieve", None)
    for flags in ([], ["--dry-run"]):
        assert "category has 60 values" in run(*command, *flags, code=2).err


def test_a_sweep_holds_the_entries_of_one_stage_at_a_time(new_home, monkeypatch):
    """Also, no batch size of a large pool changes the result or its verification."""

    def watched(self, *arguments, honest=search.Search.__init__):
        honest(self, *arguments)
        made.append(weakref.ref(self.entries))
        alive.append(sum(table() is not None for table in made))

    command = [*builders.random_vectors(), "--index=full:d=4/8/12,bits=8/1"]
    whole = ask(*command)
    new_home()
    made = []
    alive = []
    monkeypatch.setattr(search, "ENTRIES_PER_STAGE", 12)
    monkeypatch.setattr(search.Search, "__init__", watched)
    monkeypatch.setattr(sheet, "UNPACKED_RECORDS", 5)
    for module in (refs, search, vector_store, imported_vectors, result_vectors):
        monkeypatch.setattr(module, "REFS_AT_ONCE", 5)
    staged = ask(*command)
    assert staged["result_id"] == whole["result_id"]
    assert staged["run"]["computed"] == whole["run"]["computed"]
    run("verify", staged["path"], "--depth=scores")
    assert alive == [1] * 12


def ref(number):
    digest = digests.of_bytes(b"%d" % number)[:-2] + "00"  # NumPy strips such an end from strings
    return VectorRef(f"shard {number % 3}", number, digest, number % 5, 8, 16 * number, number > 4)


@given(st.lists(st.integers(0, 9)))
def test_a_table_gives_back_its_references(monkeypatch, numbers):
    monkeypatch.setattr(refs, "REFS_AT_ONCE", 3)
    listed = [*map(ref, numbers)]
    table = RefTable.of(listed)
    assert [*table] == [table[place] for place in range(len(table))] == listed
    assert [*table.digests()] == [one.digest for one in listed]
    assert [*table.take(table.first_places())] == [*dict.fromkeys(listed)]
    assert table.total("size") == 16 * sum(numbers)


def test_a_table_takes_under_100_bytes_a_page_even_while_it_is_made():
    tracemalloc.start()
    table = RefTable.of(map(ref, range(5000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * len(table)
