"""What runs of known speed and loss are found to show."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from stallmap.record.endings import Failure, Run, Times
from stallmap.record.probe.trial.fixes import Proposal
from stallmap.record.probe.trial.order import NUDGED, RESEEDED
from stallmap.topics.fixes.analysis import race
from stallmap.topics.fixes.analysis.losses import check_loss
from stallmap.topics.fixes.analysis.outcome import judge
from stallmap.topics.fixes.analysis.timing import period

CURVE = 2 - np.arange(30) / 30


class Machine:
    """Steps of 100 ms and a start of 3 s, on its own clock. A fix's options say what it does.

    Each run has a speed of its own, and the machine's swings by `swing` every few seconds.
    """

    def __init__(self, seed, between=0.02, pause_every=None, room=1, swing=0, has_port=False):
        self.dice, self.between = np.random.default_rng(seed), between
        self.pause_every, self.room, self.has_port = pause_every, room, has_port
        self.speeds = np.exp(np.random.default_rng([seed, 1]).normal(0, swing, 200))
        self.now, self.order, self.most_alive = 0.0, [], 0

    def monotonic(self):
        return self.now

    def run(self, entries, *, warmup, steps, turn=0):
        self.most_alive = max(self.most_alive, len(entries))
        self.order += ["+".join(name for name, _ in entry.fixes) for entry in entries]
        options = [[own for _, own in entry.fixes] for entry in entries]
        times = np.array([self.steps_of(own, warmup + steps) for own in options])
        self.now += 3 * len(entries)
        for stint in np.split(times, range(warmup, warmup + steps, turn or 1), axis=1):
            for own in stint:
                own *= self.speeds[int(self.now / 4)]
                self.now += own.sum() / 1e9
        return [self.result(*own) for own in zip(entries, options, times, itertools.count())]

    def steps_of(self, options, count):
        each = 1e8 * (1 - sum(own.get("saves", 0) for own in options))
        times = each * self.dice.normal(self.dice.normal(1, self.between), 0.03, count)
        if self.pause_every and not any(own.get("calms") for own in options):
            times[3 :: self.pause_every] += 1e8 * self.pause_every / 4
        return times

    def result(self, entry, options, times, place):
        if any(own.get("crashes") for own in options) or (self.has_port and place):
            return Run([], 3, Failure("crashed", "ValueError"))
        losses = CURVE + sum(own.get("adds", 0) for own in options)
        ranks = [Times(0, 1, times.cumsum().tolist(), losses.tolist())]
        return Run(ranks, 3 + times.sum() / 1e9, None, self.room if entry.asks_room else 1)


@pytest.fixture
def raced(monkeypatch):
    def run(machine, budget=150, on_device=False, **fixes):
        monkeypatch.setattr(race, "time", machine)
        proposals = [Proposal(name, name, name, own, fix=name) for name, own in fixes.items()]
        done = race.Race(machine, proposals, Path(), lambda _: None, on_device=on_device)
        done.run(0.1, None, None, budget)
        return done, {arm.proposal.name: judge(arm, done.baseline) for arm in done.arms}

    return run


@pytest.mark.parametrize("room", [1, 3, 99])
def test_winners_are_measured_together_and_the_rest_go_on_after_a_failure(room, raced):
    machine = Machine(0, between=0.01, room=room)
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
    assert (machine.order.count("broken"), machine.order.count("cheat")) == (min(room, 2), 1)
    assert machine.most_alive == min(room, 6)
    assert machine.now < 155


def test_it_stops_early_once_the_interval_is_tight(raced):
    machine = Machine(1, between=0.002)
    _, tried = raced(machine, big={"saves": 0.3})
    assert (tried["big"].runs, machine.now < 60) == (3, True)


@pytest.mark.parametrize("noise", [{"between": 0.06}, {"room": 9, "swing": 0.15}])
def test_ranges_hold_the_truth_and_noise_is_seldom_a_gain(noise, raced):
    held = called = 0
    for seed in range(40):
        _, tried = raced(Machine(seed, **noise), real={"saves": 0.25}, idle={"saves": 0})
        held += tried["real"].gain_low < 0.25 < tried["real"].gain_high
        called += tried["idle"].status == "faster"
        assert tried["idle"].gain == 0 or tried["idle"].status != "same"
    assert (held >= 37, called <= 1) == (True, True)


def test_turns_take_the_machines_swings_out_of_the_gain(raced):
    def error(room):
        machines = (Machine(seed, room=room, swing=0.15) for seed in range(12))
        return np.std([raced(own, real={"saves": 0.5})[1]["real"].gain for own in machines])

    assert error(room=2) < error(room=1) / 2


def test_runs_on_a_device_take_no_turns(raced):
    raced(machine := Machine(3, room=9), on_device=True, real={"saves": 0.25})
    assert machine.most_alive == 1


def test_runs_that_cannot_be_alive_together_go_one_by_one(raced):
    done, tried = raced(Machine(3, room=9, has_port=True), real={"saves": 0.25})
    assert (done.turns, tried["real"].gain) == (None, pytest.approx(0.25, abs=0.03))


@pytest.mark.parametrize("room", [1, 2])
@pytest.mark.parametrize("every", [7, 30])
def test_a_periodic_cost_is_covered_in_whole_periods(every, room, raced):
    done, tried = raced(Machine(2, 0.002, every, room), calm={"saves": 0, "calms": True})
    assert (done.baseline.period, done.steps % every) == (every, 0)
    assert tried["calm"].gain == pytest.approx(0.2, abs=0.01)


def test_stray_long_steps_have_no_period():
    steps = np.random.default_rng(0).normal(1, 0.03, 70)
    steps[[9, 50]] = 3
    assert period(steps) == 1


def test_a_slow_spell_has_no_period():
    steps = np.random.default_rng(0).normal(1, 0.03, 70)
    steps[25:] *= 1.5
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
