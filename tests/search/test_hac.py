import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import AgglomerativeClustering

from support import builders
from vdrfreeze.benchmarks import embeddings
from vdrfreeze.formats import index
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.retrieval import compress, fixed, positions, ward


def partition(labels):
    return {frozenset(np.flatnonzero(labels == label)) for label in set(labels)}


def ours(points, k):
    return partition(ward.labels(ward.merges(points, k), len(points), k))


def theirs(points, k):
    return partition(AgglomerativeClustering(k, linkage="ward").fit_predict(points.astype(float)))


def position_code(places, width):
    """The paper's formula, with the platform's own sin and cos."""
    count = width // 4
    frequencies = 10000 ** (np.arange(count) / (count - 1))
    x, y = places[:, :1] * frequencies, places[:, 1:] * frequencies
    padding = np.zeros((len(places), width % 4))
    return unit(np.hstack([np.sin(x), np.cos(x), np.sin(y), np.cos(y), padding]))


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@given(st.integers(0, 2**32), st.integers(2, 90), st.integers(8, 40), st.integers(1, 90))
def test_partitions_agree_with_scikit_learn(seed, count, width, k):
    points = fixed.round_unit(np.random.default_rng(seed).normal(size=(count, width)))
    assert ours(points, min(k, count)) == theirs(points, min(k, count))


@pytest.mark.parametrize(("width", "k"), [(64, 32), (128, 64)])
@pytest.mark.slow
def test_partitions_of_real_colqwen2_pages_agree_with_scikit_learn(width, k):
    pages = list(embeddings.read(builders.real_data("vidoseek-example") / "pages.parquet", 128))
    assert len(pages) == 23
    for vectors, places in pages:
        placed = ~np.isnan(places[:, 0])
        page = fixed.truncate(fixed.quantize(Embedding(vectors[placed], places[placed])), width)
        points = compress.clustering_points(page, 0.1)
        assert ours(points, k) == theirs(points, k)


def test_equal_costs_go_to_the_lowest_token_numbers():
    corners = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)], dtype=np.int16)
    assert ward.merges(corners, 1).tolist() == [[0, 1], [2, 3], [0, 2]]


@pytest.mark.parametrize("width", [8, 10, 64, 128])
def test_the_position_code_is_the_papers(width):
    places = np.vstack([np.random.default_rng(0).random((50, 2)), [(0, 0), (1, 1)]])
    assert positions.encode(places, width) == pytest.approx(position_code(places, width), abs=1e-10)


def test_the_whole_method_agrees_with_one_written_from_the_paper():
    random = np.random.default_rng(1)
    vectors, places = random.normal(size=(60, 32)), random.random((60, 2))
    requantize = unit(vectors[:, :16])
    groups = theirs(unit(0.7 * requantize + 0.3 * position_code(places, 16)), 7)
    expected = unit(np.array([requantize[list(g)].mean(axis=0) for g in sorted(groups, key=min)]))
    page = fixed.quantize(Embedding(vectors, places))
    (entry,) = compress.compress(page, index.parse("hac:d=16,k=7,w=0.3"))
    assert entry.vectors / 32767 == pytest.approx(expected, abs=2e-4)
    assert groups != theirs(requantize, 7), "position should matter in this example"
