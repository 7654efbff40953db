import numpy as np
import pytest

from benchmarks.compare import Job, rate
from stallmap.model.measure import Series
from stallmap.model.noise import noise_between
from stallmap.model.statistics import false_discovery_rates, two_sided_p
from stallmap.topics.compare.analysis.steady import steady_sides


@pytest.mark.parametrize(
    ("t", "df", "p"),
    [
        (12.706, 1, 0.05),
        (2.776, 4, 0.05),
        (3.169, 10, 0.01),
        (1.984, 100, 0.05),
        (3.3, 1000, 0.001),
    ],
)
def test_tail_chances_match_the_printed_tables(t, df, p):
    assert two_sided_p([t, -t], df) == pytest.approx(p, rel=0.002)


def test_false_discovery_rates_match_a_calculation_by_hand():
    rates = false_discovery_rates(np.array([0.04, 0.01, 0.5, 0.03]))
    assert rates == pytest.approx([0.16 / 3, 0.04, 0.5, 0.16 / 3])


@pytest.mark.parametrize(
    "job",
    [
        Job(),
        Job(correlation=0.5),
        Job(correlation=0.8),
        Job(steps=6, correlation=0.8),
        Job(runs=3, run_noise=0.03),
    ],
    ids=str,
)
def test_at_most_one_comparison_in_twenty_is_a_false_alarm(job):
    assert rate(job, 0, trials=300) <= 0.05


def test_nine_in_ten_slowdowns_of_ten_percent_are_caught():
    assert rate(Job(steps=20, noise=0.05), 0.1, trials=300) >= 0.9


def test_a_few_steps_still_show_a_clear_slowdown():
    assert rate(Job(steps=6), 0.25, trials=50) >= 0.9


def test_a_huge_slowdown_is_caught_however_erratic_it_is():
    assert rate(Job(noise=0.8), 20, trials=20) == 1


def test_the_interval_covers_the_true_ratio():
    random, covered = np.random.default_rng(1), 0
    for _ in range(100):
        before, after = random.normal(1, 0.1, (2, 1, 30))
        low, high = noise_between([before / before.mean()], [after / after.mean()]).factors()
        covered += low < before.mean() / after.mean() < high
        assert 0.8 < low < 1 < high < 1.25
    assert covered >= 95


@pytest.mark.parametrize(
    ("slow", "left_out"), [([], []), ([0, 1], [0, 1]), ([9], [9]), ([4, 6, 14, 19], [])]
)
def test_warm_up_and_strays_are_left_out_and_frequent_pauses_kept(slow, left_out):
    times = np.random.default_rng(0).normal(100, 2, 20)
    times[slow] *= 3
    [[steady]] = steady_sides([Series("run", times)])
    assert steady.series.times.tolist() == np.delete(times, left_out).tolist()
