"""Every kernel, thread count and block size gives the same bits."""

import shutil
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import builders, results
from support.command import ask, run
from support.gpu import needs_gpu
from vdrfreeze.formats import vectors
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import fixed, kernels, maxsim, native, on_device, positions, ward
from vdrfreeze.runtime import devices
from vdrfreeze.runtime.graph import CPU, Graph, OutOfMemory
from vdrfreeze.store import vector_store

needs_native = pytest.mark.skipif(not native.fastest(), reason="the native kernel was not built")
each_native = pytest.mark.parametrize(
    "built",
    [
        pytest.param(built, marks=pytest.mark.skipif(not built.name, reason=f"no {name} here"))
        for name, built in (("AVX-512 VNNI", native.AVX512), ("AVX2 or NEON", native.PLAIN))
    ],
)
SEEDS = st.integers(0, 2**32 - 1)
WIDTHS = st.sampled_from([1, 2, 3, 8, 17, 64, 129, 8192])
LENGTHS = st.lists(st.integers(0, 21), min_size=1, max_size=6)


def rows(random, count, width):
    """Unit vectors: ordinary ones, axes, and all numbers alike, which make the largest sums."""
    kinds = np.stack(
        [
            random.normal(size=(count, width)),
            np.arange(width) == random.integers(0, min(width, 3), (count, 1)),
            np.ones((count, width)),
        ]
    )
    chosen = kinds[random.integers(0, 3, count), np.arange(count)]
    return fixed.round_unit(chosen * random.choice([-1, 1], (count, 1)))


def case(seed, width, query_lengths, page_lengths):
    random = np.random.default_rng(seed)
    queries, pages = ([rows(random, n, width) for n in of] for of in (query_lengths, page_lengths))
    expected = [
        [
            (q.astype(np.int64) @ p.T).max(axis=1).sum() if len(p) else maxsim.NO_VECTORS
            for p in pages
        ]
        for q in queries
    ]
    return vectors.join(queries), vectors.join(pages), np.array(expected)


@pytest.mark.parametrize(
    "name",
    [
        "numpy",
        "onnx",
        pytest.param("cuda", marks=[needs_gpu, pytest.mark.gpu]),
    ],
)
def test_every_kernel_gives_the_integer_scores(name, monkeypatch):
    device = devices.start_gpu(0) if name == "cuda" else CPU
    kernel = kernels.choose("onnx" if name == "cuda" else name, device, Reporter())

    @given(SEEDS, WIDTHS, LENGTHS, LENGTHS, st.integers(1, 60))
    def check(seed, width, query_lengths, page_lengths, block):
        for module in (maxsim, on_device):
            monkeypatch.setattr(module, "QUERY_VECTORS", block)
        monkeypatch.setattr(maxsim, "PAGE_VECTORS", block)
        queries, pages, expected = case(seed, width, query_lengths, page_lengths)
        assert np.array_equal(kernel.scorer(queries)(pages), expected)

    check()


def test_device_blocks_shrink_when_memory_runs_out(monkeypatch):
    def cramped(self, feeds, run=Graph.run):
        if feeds["pages"].shape()[0] > 2:
            raise OutOfMemory("no room")
        return run(self, feeds)

    monkeypatch.setattr(Graph, "run", cramped)
    queries, pages, expected = case(0, 8, [3, 4], [9, 1, 0, 7, 5, 9])
    assert np.array_equal(on_device.DeviceScorer(CPU)(queries)(pages), expected)


@each_native
@given(SEEDS, WIDTHS, LENGTHS, LENGTHS)
def test_native_scores_are_the_integer_scores(built, seed, width, query_lengths, page_lengths):
    queries, pages, expected = case(seed, width, query_lengths, page_lengths)
    assert np.array_equal(built.scorer(queries)(pages), expected)


@each_native
@given(SEEDS, WIDTHS, st.integers(2, 90), st.integers(1, 9))
def test_native_ward_makes_the_references_merges_even_among_ties(
    built, seed, width, count, clusters
):
    points = rows(np.random.default_rng(seed), count, width)
    assert np.array_equal(built.merges(points, clusters), ward.merges(points, clusters))


@each_native
@given(SEEDS, WIDTHS, st.integers(1, 19), st.floats(0, 1))
def test_native_points_are_the_references(built, seed, width, count, weight):
    random = np.random.default_rng(seed)
    given = rows(random, count, width), fixed.unit(rows(random, count, width)), weight
    assert np.array_equal(built.mix(*given), positions.mix(*given))


def test_kernels_threads_and_blocks_give_one_result_id(new_home, monkeypatch):
    command = [*builders.random_vectors(pages=30), "--index=full:bits=16/1", "--index=hac:k=3/5"]
    ids = set()
    for kernel, threads, pages in (("numpy", 1, 2048), ("auto", 3, 1), ("onnx", 2, 7)):
        new_home(kernel)
        monkeypatch.setattr(vector_store, "BLOCK_PAGES", pages)
        ids.add(ask(*command, "--kernel", kernel, "--threads", threads)["result_id"])
    assert len(ids) == 1


def test_without_a_compiler_the_reference_is_used_and_says_so(monkeypatch):
    monkeypatch.setattr(native, "_library", lambda: None)
    done = run(*builders.random_vectors(), "--json")
    assert "NumPy reference" in done.err
    assert done.json["run"]["kernel"] == "numpy"
    run(*builders.random_vectors(), "--kernel", "native", code=3)


@needs_native
def test_a_kernel_that_differs_on_the_probe_is_never_used(monkeypatch):
    monkeypatch.setattr(native.Native, "scorer", lambda _, q: lambda p: maxsim.scores(q, p) | 1)
    assert ask(*builders.random_vectors())["run"]["kernel"] == "numpy"
    run(*builders.random_vectors(), "--kernel", "native", code=1)


@pytest.mark.parametrize("name", ["numpy", "auto"])
def test_scoring_128_queries_against_128_long_pages_takes_bounded_memory(name):
    random = np.random.default_rng(0)
    pages = [fixed.round_unit(random.normal(size=(1030, 16))) for _ in range(128)]
    score = kernels.choose(name, CPU, Reporter()).scorer(
        vectors.join([page[:20] for page in pages])
    )
    block = vectors.join(pages)
    tracemalloc.start()
    scores = score(block)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores.argmax(axis=1).tolist() == list(range(128))
    assert peak < 32e6  # all the similarities would take 2,700 MB


@pytest.mark.slow
def test_neon_under_emulation(monkeypatch):
    compiler, emulator = "aarch64-linux-gnu-gcc", "qemu-aarch64"
    if not (shutil.which(compiler) and shutil.which(emulator)):
        pytest.skip(f"this needs {compiler} and {emulator}")
    sources = [
        *Path(native.__file__).parent.glob("c/*.c"),
        Path(builders.__file__).with_name("call.c"),
    ]
    flags = ["-O3", "-ffp-contract=off", "-fopenmp-simd", "-static", "-o", "call"]
    subprocess.run([compiler, *flags, *sources, "-lm"], check=True)

    def emulated(function, *arguments):
        """Each argument is sent as a size and bytes, and the last array comes back."""
        sent = [
            np.array([-a - 1]).tobytes()
            if isinstance(a, int)
            else np.array([a.nbytes]).tobytes() + a.tobytes()
            for a in arguments
        ]
        done = subprocess.run(
            [emulator, "call", function], input=b"".join(sent), capture_output=True, check=True
        )
        arguments[-1].flat = np.frombuffer(done.stdout, arguments[-1].dtype)

    monkeypatch.setattr(native, "_call", emulated)
    for seed, width in enumerate([1, 2, 17, 64, 129, 8192] * 3):
        queries, pages, expected = case(seed, width, [0, 1, 21, 13], [5, 0, 1, 18, 8])
        assert np.array_equal(native.PLAIN.scorer(queries)(pages), expected)
        points = rows(np.random.default_rng(seed), 70, width)
        assert np.array_equal(native.PLAIN.merges(points, 1), ward.merges(points, 1))
        given = points, fixed.unit(points[::-1]), 0.1
        assert np.array_equal(native.PLAIN.mix(*given), positions.mix(*given))


def test_a_stored_search_is_not_scored_again():
    command = builders.random_vectors()
    first, again = ask(*command), ask(*command)
    assert (first["run"]["computed"]["scoring"], again["run"]["computed"]["scoring"]) == (120, 0)
    assert results.metrics(first) == results.metrics(again)
