"""What runs of known speed and loss are found to show."""

from pathlib import Path

import numpy as np
import pytest

from stallmap.record.brief import Failure, Run, Times
from stallmap.record.probe.trial.fixes import Proposal
from stallmap.record.probe.trial.order import NUDGED, RESEEDED
from stallmap.topics.fixes.analysis import race
from stallmap.topics.fixes.analysis.losses import check_loss
from stallmap.topics.fixes.analysis.outcome import judge
from stallmap.topics.fixes.analysis.timing import period

CURVE = 2 - np.arange(30) / 30


class Machine:
    """Steps of 100 ms and a start of 3 s, on its own clock. A fix's options say what it does."""

    def __init__(self, seed, between=0.02, pause_every=None):
        self.dice, self.between, self.pause_every = (
            np.random.default_rng(seed),
            between,
            pause_every,
        )
        self.now, self.order = 0.0, []

    def monotonic(self):
        return self.now

    def run(self, log, *, warmup, steps, limit_s, fixes, twist):
        self.order.append("+".join(name for name, _ in fixes))
        if any(options.get("crashes") for _, options in fixes):
            return Run([], 3, Failure("crashed", "ValueError"))
        each = 1e8 * (1 - sum(options["saves"] for _, options in fixes))
        times = each * self.dice.normal(self.dice.normal(1, self.between), 0.03, warmup + steps)
        if self.pause_every and not any(options.get("calms") for _, options in fixes):
            times[3 :: self.pause_every] += 1e8 * self.pause_every / 4
        self.now += (wall_s := 3 + times.sum() / 1e9)
        losses = CURVE + sum(options.get("adds", 0) for _, options in fixes)
        return Run([Times(0, 1, times.cumsum().tolist(), losses.tolist())], wall_s, None)


@pytest.fixture
def raced(monkeypatch):
    def run(machine, budget=150, **fixes):
        monkeypatch.setattr(race, "time", machine)
        proposals = [Proposal(name, name, name, own, fix=name) for name, own in fixes.items()]
        done = race.Race(machine, proposals, Path(), lambda _: None)
        done.run(0.1, None, None, budget)
        return done, {arm.proposal.name: judge(arm, done.baseline) for arm in done.arms}

    return run


def test_winners_are_measured_together_and_the_rest_go_on_after_a_failure(raced):
    machine = Machine(0)
    done, tried = raced(
        machine,
        broken={"crashes": True},
        big={"saves": 0.3},
        cheat={"saves": 0.5, "adds": 0.2},
        small={"saves": 0.12},
        worse={"saves": -0.2},
    )
    assert [own.status for own in tried.values()] == [
        *("crashed", "faster", "changes_loss", "faster", "slower")
    ]
    assert (tried["big"].gain, tried["worse"].gain) == pytest.approx((0.3, -0.2), abs=0.04)
    together = judge(done.together(), done.baseline)
    assert (together.code, together.gain) == ("big\nsmall", pytest.approx(0.42, abs=0.04))
    assert (machine.order.count("broken"), machine.order.count("cheat")) == (1, 1)
    assert machine.order[0] == machine.order[-1] == ""
    assert machine.now < 155


def test_it_stops_early_once_the_interval_is_tight(raced):
    machine = Machine(1, between=0.002)
    _, tried = raced(machine, big={"saves": 0.3})
    assert (tried["big"].runs, machine.now < 60) == (3, True)


def test_ranges_hold_the_truth_and_noise_is_seldom_a_gain(raced):
    held = called = 0
    for seed in range(40):
        _, tried = raced(Machine(seed, between=0.06), real={"saves": 0.25}, idle={"saves": 0})
        held += tried["real"].gain_low < 0.25 < tried["real"].gain_high
        called += tried["idle"].status == "faster"
        assert tried["idle"].gain == 0 or tried["idle"].status != "same"
    assert (held >= 37, called <= 1) == (True, True)


@pytest.mark.parametrize("every", [7, 30])
def test_a_periodic_cost_is_covered_in_whole_periods(every, raced):
    done, tried = raced(Machine(2, 0.002, every), calm={"saves": 0, "calms": True})
    assert (done.baseline.period, done.steps % every) == (every, 0)
    assert tried["calm"].gain == pytest.approx(0.2, abs=0.01)


def test_stray_long_steps_have_no_period():
    steps = np.random.default_rng(0).normal(1, 0.03, 70)
    steps[[9, 50]] = 3
    assert period(steps) == 1


def noisy(scale, seed):
    return CURVE + np.random.default_rng(seed).normal(0, scale, len(CURVE))


SEEDED = {None: CURVE, NUDGED: noisy(1e-7, 0), RESEEDED: noisy(0.05, 1)}


@pytest.mark.parametrize(
    ("losses", "baselines", "traits", "same"),
    [
        (noisy(1e-6, 2), SEEDED, {}, True),
        (CURVE * 1.01, SEEDED, {}, False),
        (noisy(0.05, 2), SEEDED, {}, False),
        (noisy(0.05, 2), SEEDED, {"draws_anew": True}, True),
        (CURVE + 0.3, SEEDED, {"draws_anew": True}, False),
        (noisy(0.01, 2), SEEDED, {"coarser": True}, True),
        (noisy(0.02, 2), {None: CURVE, NUDGED: noisy(0.02, 3)}, {}, True),
        (noisy(1, 2), {None: noisy(1, 4), NUDGED: noisy(1, 3)}, {}, None),
        (CURVE * 1.01, {None: CURVE}, {}, None),
        (CURVE * np.nan, SEEDED, {}, False),
        (CURVE[:0], {None: CURVE[:0]}, {}, None),
    ],
)
def test_the_loss_is_held_against_what_two_baselines_differ_by(losses, baselines, traits, same):
    found = check_loss(Proposal("", "", "", **traits), losses, baselines)
    assert found.same is same
    assert found.same or found.reason
