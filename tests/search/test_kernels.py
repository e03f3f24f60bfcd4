"""Every kernel, thread count and block size gives the same bits."""

import functools
import itertools
import math
import shutil
import subprocess
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import builders, results
from support.command import ask, run
from support.gpu import needs_gpu
from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats import vectors
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import fixed, kernels, maxsim, native, on_device, positions, ward
from vdrfreeze.workspace.runtime import devices
from vdrfreeze.workspace.runtime.graph import CPU, Graph, OutOfMemory
from vdrfreeze.workspace.store import vector_store

needs_native = pytest.mark.skipif(not native.fastest(), reason="the native kernel was not built")
each_native = pytest.mark.parametrize(
    "built",
    [
        pytest.param(built, marks=pytest.mark.skipif(not built.name, reason=f"no {name} here"))
        for name, built in (("AVX-512 VNNI", native.AVX512), ("AVX2 or NEON", native.PLAIN))
    ],
)
SEEDS = st.integers(0, 2**32 - 1)
WIDTHS = st.sampled_from([1, 2, 3, 8, 17, 32, 64, 128, 129, 8192])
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


def stored(block, bits):
    """Reduce a block to so many bits, and read it back from a shard as it is stored."""
    items = [block.cut(i, i + 1).vectors for i in range(block.items)]
    reduced = [vectors.Embedding(fixed.requantize(item, bits)) for item in items]
    with tempfile.NamedTemporaryFile(dir=".", delete=False) as file:
        file.write(vectors.encode_shard([reduced[-1], *reduced]))
    return vectors.Shard(Path(file.name)).block(1, 1 + block.items)


def widened(block, bits):
    """Reduce a block to so many bits, as int16, without a shard."""
    return block._replace(vectors=vectors.to_int16(fixed.requantize(block.vectors, bits)))


def check_native(built, queries, pages):
    """Check every kernel of one instruction set against the reference, with all kinds of number."""
    wanted = np.random.default_rng(len(pages.vectors)).random((queries.items, pages.items)) < 0.6
    for bits, query_bits in ((16, 16), (8, 16), (1, 16), (1, 1)):
        asked = widened(queries, query_bits)
        expected = maxsim.scores(asked, widened(pages, bits))
        block = stored(pages, bits)
        assert np.array_equal(built.scorer(asked)(block), expected)
        assert np.array_equal(built.pair_scorer(asked)(block, wanted)[wanted], expected[wanted])
        if built.has_bytes:
            bounds = built.bounder(asked)(block)
            assert (bounds >= expected).all()
            assert np.array_equal(bounds == maxsim.NO_VECTORS, expected == maxsim.NO_VECTORS)


def check_tight_bound(built):
    """Check that the bound holds, with almost none of its allowance left, on vectors made for that.

    All numbers of a vector are alike, and both sides round down, so what rounding leaves of one
    points along the other. An axis in the page gives it the coarsest step, 259.
    """
    left_over = []
    for width in range(20, 200):
        flat = fixed.round_unit(np.ones((1, width)))
        number = int(flat[0, 0])
        steps = (-(-number // 127), 259)
        if all(0.25 < number % step / step < 0.45 for step in steps):
            pages = vectors.join([np.vstack([flat, fixed.round_unit(-np.eye(1, width))])])
            bound = built.bounder(vectors.join([flat]))(pages).item()
            estimate = width * math.prod(number - number % step for step in steps)
            left_over.append((bound - width * number**2) / (bound - estimate))
    assert 0 <= min(left_over) <= max(left_over) < 0.02
    for width, bits in itertools.product((64, 96, 160), (8, 1)):  # where only the query is rounded
        flat = vectors.join([fixed.round_unit(np.ones((1, width)))])
        number = int(flat.vectors[0, 0])
        step = -(-number // 127)
        page_sum = int(widened(flat, bits).vectors.sum())
        kept = round(number / step) * step
        allowance = built.bounder(flat)(stored(flat, bits)).item() - kept * page_sum
        needed = abs(number - kept) * page_sum
        assert needed <= allowance <= 1.2 * needed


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
    ("arithmetic", "is_on_gpu"),
    [
        (None, False),
        (on_device.FLOAT64, False),
        (on_device.INT8, False),
        pytest.param(on_device.FLOAT64, True, marks=[needs_gpu, pytest.mark.gpu]),
        pytest.param(on_device.INT8, True, marks=[needs_gpu, pytest.mark.gpu]),
    ],
    ids=["numpy", "float64", "int8", "float64 on cuda", "int8 on cuda"],
)
def test_every_kernel_gives_the_integer_scores(arithmetic, is_on_gpu, monkeypatch):
    kernel = kernels.REFERENCE
    if arithmetic:
        device = devices.start_gpu(0) if is_on_gpu else CPU
        kernel = kernel._replace(scorer=on_device.DeviceScorer(device, arithmetic))

    @given(SEEDS, WIDTHS, LENGTHS, LENGTHS, st.integers(1, 60))
    def check(seed, width, query_lengths, page_lengths, block):
        for module in (maxsim, on_device):
            monkeypatch.setattr(module, "QUERY_VECTORS", block)
        monkeypatch.setattr(maxsim, "PAGE_VECTORS", block)
        queries, pages, expected = case(seed, width, query_lengths, page_lengths)
        assert np.array_equal(kernel.scorer(queries)(pages), expected)

    check()


def test_int8_halves_do_not_overflow_at_the_greatest_width():
    """MUVERA's vectors are this wide. Numbers just below 0 have the largest halves."""
    width = 32_768
    spiked = np.full((1, width), -1.0) + 32767 * np.eye(1, width)
    extremes = fixed.round_unit(np.vstack([np.ones(width), -np.ones(width), spiked, -spiked]))
    block = vectors.join(np.split(extremes, 4))
    expected = extremes.astype(np.int64) @ extremes.T
    assert np.array_equal(on_device.DeviceScorer(CPU, on_device.INT8)(block)(block), expected)


def test_each_page_goes_to_the_device_once(monkeypatch):
    uploaded = []

    def upload(self, array, honest=Graph.upload):
        uploaded.append(array.shape)
        return honest(self, array)

    monkeypatch.setattr(on_device, "QUERY_VECTORS", 4)
    queries, pages, expected = case(0, 8, [3, 4, 4], [9, 9])
    score = on_device.DeviceScorer(CPU)(queries)
    monkeypatch.setattr(Graph, "upload", upload)
    assert np.array_equal(score(pages), expected)
    assert uploaded == [(2, 9, 8)]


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
    check_native(built, queries, pages)


@each_native
@pytest.mark.parametrize(
    ("width", "query_vectors", "page_vectors"), [(4096, 70, 45), (32, 700, 1100)]
)
def test_native_scores_do_not_depend_on_the_blocks_for_the_cache(
    built, width, query_vectors, page_vectors
):
    random = np.random.default_rng(0)
    queries, pages = (
        vectors.join([fixed.round_unit(random.normal(size=(count, width))) for count in counts])
        for counts in ([query_vectors] * 3, [page_vectors, 3])
    )
    check_native(built, queries, pages)
    check_native(built, queries.cut(0, 1)._replace(offsets=np.array([0, 9])), pages)


@pytest.mark.skipif(
    not (native.fastest() and native.fastest().has_bytes), reason="there is no 8-bit dot product"
)
def test_vectors_that_are_made_to_reach_the_bound_nearly_do():
    check_tight_bound(native.fastest())


def test_hamming_scoring_is_right_without_avx512s_count_of_bits(monkeypatch):
    if not native.AVX512.name:
        pytest.skip("no AVX-512 VNNI here")
    monkeypatch.setattr(native, "_has", lambda function: function != "vdr_has_signs_avx512")
    check_native(native.AVX512, *case(0, 64, [40, 3], [9, 0, 17])[:2])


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
    monkeypatch.setattr(
        native.Native, "scorer", lambda _, q: lambda p: maxsim.scores(q, p.widened()) | 1
    )
    assert ask(*builders.random_vectors())["run"]["kernel"] == "numpy"
    run(*builders.random_vectors(), "--kernel", "native", code=1)


@needs_native
def test_a_kernel_whose_bounds_are_too_low_is_never_used(monkeypatch):
    monkeypatch.setattr(native.Native, "has_bytes", True)
    monkeypatch.setattr(native.Native, "bounder", lambda built, q: lambda p: built.scorer(q)(p) - 1)
    with pytest.raises(CheckFailed, match="differs from the reference"):
        kernels.choose("native", CPU, Reporter())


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
        cpu = "neoverse-n1" if function == "vdr_bound" else "cortex-a53"  # which has no dot product
        done = subprocess.run(
            [emulator, "-cpu", cpu, "call", function],
            input=b"".join(sent),
            capture_output=True,
            check=True,
        )
        arguments[-1].flat = np.frombuffer(done.stdout, arguments[-1].dtype)

    @functools.cache
    def has(function, cpu="neoverse-n1"):
        return subprocess.run([emulator, "-cpu", cpu, "call", function]).returncode == 1

    monkeypatch.setattr(native, "_call", emulated)
    monkeypatch.setattr(native, "_has", has)
    assert (has("vdr_has_bytes"), has("vdr_has_bytes", "cortex-a53")) == (True, False)
    check_tight_bound(native.PLAIN)
    for seed, width in enumerate([1, 2, 17, 64, 96, 128, 129, 8192]):
        queries, pages, _ = case(seed, width, [0, 1, 21, 13], [5, 0, 1, 18, 8])
        check_native(native.PLAIN, queries, pages)
        points = rows(np.random.default_rng(seed), 70, width)
        assert np.array_equal(native.PLAIN.merges(points, 1), ward.merges(points, 1))
        given = points, fixed.unit(points[::-1]), 0.1
        assert np.array_equal(native.PLAIN.mix(*given), positions.mix(*given))


def test_a_stored_search_is_not_scored_again():
    command = builders.random_vectors()
    first, again = ask(*command), ask(*command)
    assert (first["run"]["computed"]["scoring"], again["run"]["computed"]["scoring"]) == (120, 0)
    assert results.metrics(first) == results.metrics(again)
