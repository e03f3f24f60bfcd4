"""Seeded simulations of how often the statistics err. `-s` prints the figures of the manual."""

import numpy as np
import pytest

from vdrfreeze.metrics import significance, uncertainty
from vdrfreeze.metrics.uncertainty import Sample
from vdrfreeze.metrics.units import Units

TRIALS = 600


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(uncertainty, "RESAMPLES", 500)


def scores(luck):
    """Turn luck that is symmetric about 0 into scores whose true mean is 0.5."""
    return 1 / (1 + np.exp(-2 * luck))


def translations(random):
    """100 questions in 6 languages, which correlate at 0.6."""
    own = random.normal(size=(100, 2)) * 0.6**0.5
    tasks = [scores(own + random.normal(size=(100, 2)) * 0.4**0.5) for _ in range(6)]
    numbers = [list(range(100))] * 6
    return Sample(tasks, Units(numbers, numbers), 0)


def documents(count):
    def draw(random):
        labels = np.repeat(np.arange(count), random.geometric(1 / 6, count))
        luck = 0.7 * random.normal(size=(count, 2))[labels] + random.normal(size=(len(labels), 2))
        units = Units([list(range(len(labels)))], [labels.tolist()], count, True)
        return Sample([scores(luck)], units, 0)

    return draw


def independent(values):
    return Sample([values], Units.independent([len(values)]), 0)


def near_one(queries, mean):
    return lambda random: independent(1.0 * (random.random((queries, 2)) < mean))


def equal_rows(rows):
    return lambda random: independent(scores(random.normal(size=(100, rows))))


def loses_a_star(sample):
    return min(sample.p_against_best()) < 0.05


CASES = {
    "translations": (translations, 0.5),
    "10 documents": (documents(10), 0.5),
    "20 documents": (documents(20), 0.5),
    "90 documents": (documents(90), 0.5),
    "30 queries at 0.95": (near_one(30, 0.95), 0.95),
    "50 queries at 0.98": (near_one(50, 0.98), 0.98),
    "150 queries at 0.98": (near_one(150, 0.98), 0.98),
    "2 rows": (equal_rows(2), 0.5),
    "8 rows": (equal_rows(8), 0.5),
    "30 rows": (equal_rows(30), 0.5),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_equal_systems_are_seldom_told_apart_and_intervals_cover(case):
    draw, truth = CASES[case]
    random = np.random.default_rng(0)
    outcomes = []
    for _ in range(TRIALS):
        sample = draw(random)
        (low, high), (least, most) = sample.intervals()[0], sample.difference_intervals(0)[1]
        outcomes.append((loses_a_star(sample), low <= truth <= high, least <= 0 <= most))
    false, score, difference = np.mean(outcomes, axis=0)
    print(f"{case}: false {false:.1%}, score covered {score:.1%}, difference {difference:.1%}")
    assert false <= 0.07 and min(score, difference) >= 0.92


@pytest.mark.slow
@pytest.mark.parametrize("rows", [2, 8])
def test_the_power_is_near_that_of_holms_method(rows):
    """Holm's method on each row's own test errs too often for equal rows, so it is a ceiling."""
    random = np.random.default_rng(0)
    found = np.zeros(2)
    for _ in range(TRIALS):
        values = scores(random.normal(size=(100, rows)) - np.linspace(0, 0.1 * rows + 0.2, rows))
        sample = independent(values[:, np.argsort(-values.mean(axis=0))])
        tests = sample.p_against_best(), significance.holm(sample.p_values(0)[1:])
        found += [sum(p < 0.05 for p in test) for test in tests]
    print(f"{rows} rows: {found[0] / found[1]:.1%} of Holm's power")
    assert found[0] >= 0.9 * found[1] > 0


def test_the_winner_of_a_sweep_of_equals_keeps_none_of_its_lead_on_other_queries():
    random = np.random.default_rng(0)
    samples = [equal_rows(30)(random) for _ in range(40)]
    assert np.mean([sample.means.max() for sample in samples]) > 0.55
    held_out = [sample.held_out(range(30)) for sample in samples]
    assert np.mean(held_out) == pytest.approx(0.5, abs=0.015)
