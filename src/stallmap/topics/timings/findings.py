"""Findings for repeated timers: what takes most of a step, and what more threads fail to gain."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl

from stallmap.model.finding import Finding
from stallmap.model.notice import Notice
from stallmap.model.profile import Profile
from stallmap.model.units import counted, duration, listed, share
from stallmap.topics.timings.analysis import Analysis, Scaling, recorded
from stallmap.topics.timings.analysis.amdahl import GOOD_FIT
from stallmap.topics.timings.analysis.shares import OVERHEAD, without_total

LEAST_SHARE = 0.10
STANDS_OUT = 1.25
"""Times the mean of the other objects, so that ten equal ones give no hot spot."""
DOMINANT_SHARE = 0.4
MOST_HOT_SPOTS = 3
LEAST_EFFICIENCY = 0.7
SLOWER = 1.1
"""Separate runs of one configuration differ by less."""
MOST_UNTIMED = 0.3

_Row = Mapping[str, Any]
_finding = partial(Finding, basis="bound", section="timings")
_SCOPES = {"pop": "Population", "proj": "Projection", "net": "The phase"}
_ADVICE = {
    "psp": "Use fewer synapses, a storage format that suits their density, or single precision.",
    "proj_step": "Update its synapses less often (enable_learning(period=...)), move terms that "
    "depend on one neuron into that neuron, or switch learning off where it is not needed.",
    "proj_post_event": "Simplify its post_spike rule, or use fewer synapses.",
    "neur_step": "Simplify its equations, or use a cheaper numerical method.",
    "rng": "Draw fewer random numbers a step, or draw them once beforehand.",
    "record": "Record fewer variables or neurons, or give the monitors a longer period.",
}
_WAITING = (
    "Use no more threads than there are free cores. On a shared machine, set "
    "OMP_WAIT_POLICY=passive so that waiting threads do not spin."
)


def findings(profile: Profile) -> list[Finding]:
    analysis = profile.memo(recorded)
    return [] if analysis is None else findings_for(analysis)


def findings_for(analysis: Analysis) -> list[Finding]:
    found = [finding for model in analysis.models for finding in _hot_spots(analysis, model)]
    found += filter(None, map(_poor_scaling, analysis.scaling))
    compared = {run for each in analysis.scaling for run in each.points["run"]}
    alone = (each for model in analysis.models for each in model if each["run"] not in compared)
    found += filter(None, (_waiting_threads(analysis, config) for config in alone))
    return sorted(found, key=lambda finding: -(finding.gain or 0))


def notices(profile: Profile) -> list[Notice]:
    analysis = profile.memo(recorded)
    return [] if analysis is None else notices_for(analysis)


def notices_for(analysis: Analysis) -> list[Notice]:
    untimed = "without a timer for the whole step left out of the shares"
    said = [
        Notice(f"{counted(count, 'test')} {untimed}", "untimed", run)
        for run, count in without_total(analysis.tests).iter_rows()
    ]
    if emptied := int((analysis.tests["kept"] == 0).sum()):
        text = (
            f"trimming leaves no sample in {counted(emptied, 'test')} of single timers; shares "
            "and speed-up use the untrimmed mean there"
        )
        said.append(Notice(text))
    return said


def _of(rows: pl.DataFrame, config: _Row) -> pl.DataFrame:
    return rows.filter(pl.col("run") == config["run"], pl.col("config") == config["config"])


def _hot_spots(analysis: Analysis, model: Sequence[_Row]) -> Iterator[Finding]:
    """On the fewest threads, where waiting blurs the shares least, and on the slowest rank."""
    fewest = (each for each in model if each["threads"] == model[0]["threads"])
    slowest = {each["run"]: each for each in sorted(fewest, key=lambda each: each["mean_ns"])}
    for config in slowest.values():
        objects = _of(analysis.objects, config).drop_nulls("scope")
        for row in objects.head(MOST_HOT_SPOTS).iter_rows(named=True):
            others = (objects["share"].sum() - row["share"]) / max(1, objects.height - 1)
            if row["share"] >= min(DOMINANT_SHARE, max(LEAST_SHARE, STANDS_OUT * others)):
                yield _hot_spot(analysis, config, row)


def _hot_spot(analysis: Analysis, config: _Row, row: _Row) -> Finding:
    own = (pl.col("scope") == row["scope"]) & (pl.col("object") == row["object"])
    parts = _of(analysis.parts, config).filter(own).to_dicts()
    per, part = config["per"], min(1.0, row["share"])
    evidence = [
        f"It takes {duration(row['mean_ns'])} of a {duration(row['mean_ns'] / row['share'])} "
        f"{per} in {config['config']}, the mean of {counted(config['samples'], per)}."
    ]
    if parts:
        times = (f"{each['function']} {share(each['share'])}" for each in parts)
        evidence.append(f"Its timers, as shares of the {per}: {listed(times)}.")
    phases = [each["phase"] for each in parts if each["share"] >= part / 3] or [row["object"]]
    advice = " ".join(_ADVICE[phase] for phase in dict.fromkeys(phases) if phase in _ADVICE)
    kind = _SCOPES.get(row["scope"], row["scope"].capitalize())
    return _finding(
        kind="hotspot",
        cause="timer",
        title=f"{kind} '{row['object']}' takes {share(part)} of the time",
        run=config["run"],
        rank=config["rank"],
        gain=part,
        evidence=tuple(evidence),
        advice=advice or "Make it cheaper first: nothing else of its size is left to gain.",
    )


def _poor_scaling(scaling: Scaling) -> Finding | None:
    points = scaling.points.to_dicts()
    first, last = points[0], points[-1]
    if last["efficiency"] >= LEAST_EFFICIENCY:
        return None
    best = min(points, key=lambda point: point["mean_ns"])
    slower = last["mean_ns"] > SLOWER * best["mean_ns"] and best["threads"] < last["threads"]
    if slower:
        title = f"{last['threads']} threads are slower than {best['threads']}"
        advice = f"Run on {counted(best['threads'], 'thread')}. {_WAITING}"
    else:
        speed = f"{last['speedup']:.2f}× the speed of {first['threads']}"
        title = f"{last['threads']} threads give {speed}"
        advice = f"Use fewer threads and run several simulations side by side. {_WAITING}"
    return _finding(
        kind="scaling",
        title=title,
        run=last["run"],
        gain=1 - (best["mean_ns"] / last["mean_ns"] if slower else last["efficiency"]),
        basis="measured" if slower else "bound",
        evidence=tuple(_scaling_evidence(scaling, first, last)),
        advice=advice,
    )


def _scaling_evidence(scaling: Scaling, first: _Row, last: _Row) -> Iterator[str]:
    yield (
        f"The mean goes from {duration(first['mean_ns'])} on {counted(first['threads'], 'thread')} "
        f"({first['run']}) to {duration(last['mean_ns'])} on {last['threads']}: an efficiency of "
        f"{share(last['efficiency'])}."
    )
    if name := scaling.limiting_phase:
        phase = _of(scaling.phases, last).filter(pl.col("phase") == name).row(0, named=True)
        what = "Time outside every phase" if name == OVERHEAD else f"The phase {name}"
        stop = scaling.stops_at
        stops = f", and stops scaling beyond {counted(stop, 'thread')}" if stop else ""
        yield f"{what} loses most, {duration(phase['lost_ns'])} against perfect scaling{stops}."
    if (law := scaling.amdahl) and law.error > GOOD_FIT:
        yield f"Amdahl's law misses by up to {share(law.error)}: serial work is not all the cause."
    elif law and law.limit:
        yield (
            f"By Amdahl's law, {share(law.serial_share)} of the work is serial, which limits the "
            f"speed-up to {law.limit:.1f}×."
        )


def _waiting_threads(analysis: Analysis, config: _Row) -> Finding | None:
    """With nothing to compare, time that no object accounts for is the only sign."""
    if (config["threads"] or 1) == 1:
        return None
    rest = _of(analysis.objects, config).filter(pl.col("scope").is_null())
    untimed = float(rest["share"].sum())
    if untimed <= MOST_UNTIMED:
        return None
    return _finding(
        kind="scaling",
        title=f"On {config['threads']} threads, {share(untimed)} of the time is overhead",
        run=config["run"],
        rank=config["rank"],
        basis="measured",
        evidence=("No object accounts for it. Threads that wait for each other leave such time.",),
        advice=f"Record on one thread too, and give both files to measure the speed-up. {_WAITING}",
    )
