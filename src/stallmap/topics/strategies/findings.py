"""The recommended preprocessing strategy, in words.

It has no `gain`: trials time the input pipeline alone, and say nothing of the step that it feeds.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.model.notice import Notice
from stallmap.model.profile import Profile
from stallmap.topics.strategies.analysis import Ranking, default_rankings, wording

_REMEDIES = {
    "cpu": "to go faster, add cores or store a later step",
    "disk": "to go faster, use a faster disk, or store less by compressing",
    "network": "to go faster, copy the stored files to a local disk, or compress them",
}


def findings(profile: Profile) -> list[Finding]:
    return [
        recommendation(ranking, study.runs[0]) for study, ranking in profile.memo(default_rankings)
    ]


def notices(profile: Profile) -> list[Notice]:
    runs = profile.counters.drop_nulls("trial")["run"].unique(maintain_order=True)
    if runs.is_empty() or not profile.trials.is_empty():
        return []
    text = (
        "machine activity cannot be judged without the run table (cum-df) that it belongs to; "
        "give both files"
    )
    return [Notice(text, place=units.listed(runs))]


def recommendation(ranking: Ranking, run: str | None = None) -> Finding:
    best = ranking.best
    evidence = [
        *_costs(ranking),
        *_close_call(ranking),
        *_finish(ranking),
        *_alternatives(ranking),
        *_bottleneck(best),
    ]
    return Finding(
        kind="strategy",
        title=_title(ranking),
        run=run,
        basis="measured",
        evidence=tuple(evidence),
        advice=" ".join(_advice(ranking)),
        section="strategies",
    )


def _title(ranking: Ranking) -> str:
    best, rivals = ranking.best, ranking.close_rivals
    speed = wording.speed(best["throughput_sps"])
    if ranking.measured.height == 1:
        return f"Only {best['label']} was measured, at {speed}"
    if best["speedup_over_online"] is not None and not best["fully_online"]:
        speed += f", {units.show(best['speedup_over_online'], 'ratio')} the best fully online"
    if rivals.height:
        return f"{_named(best)} leads at {speed}, but it is too close to call"
    offline, storage, _ = ranking.goal.weights
    merit = "the best strategy at these weights" if offline or storage else "the fastest strategy"
    limited = " within the limits" if ranking.table.height < ranking.measured.height else ""
    return f"{_named(best)} is {merit}{limited}: {speed}"


def _named(row: Mapping[str, Any]) -> str:
    return f"{row['strategy']} ({row['settings']})" if row["settings"] else str(row["strategy"])


def _costs(ranking: Ranking) -> Iterator[str]:
    best = ranking.best
    epoch = f"an epoch takes {units.duration(best['full_online_ns'])}"
    if best["fully_online"]:
        yield f"For {ranking.scope} it prepares nothing, and {epoch}."
        return
    payoff = best["payoff_epoch"]
    yield (
        f"For {ranking.scope} it stores {wording.storage(best['full_stored_bytes'])}, preparing "
        f"takes {units.show(best['full_offline_ns'], 'ns')}, and {epoch}."
        + (f" Preparing pays off in epoch {payoff:,}." if payoff else "")
        + (" Preparing never pays off." if not payoff and best["speedup_over_online"] else "")
    )


def _close_call(ranking: Ranking) -> Iterator[str]:
    best, rivals = ranking.best, ranking.close_rivals
    if rivals.height:
        named = (
            f"{_named(row)} at {wording.speed(row['throughput_sps'])}" for row in rivals.to_dicts()
        )
        yield f"Too close to call: its repeats overlap those of {units.listed(named, 3)}."
    elif ranking.rivals.height:
        second = ranking.rivals.row(0, named=True)
        once = min(best["repeats"], second["repeats"]) == 1
        yield (
            f"Next is {_named(second)}, at {wording.speed(second['throughput_sps'])}; "
            + (
                "without repeats of both, the noise is unknown."
                if once
                else "their repeats do not overlap."
            )
        )


def _finish(ranking: Ranking) -> Iterator[str]:
    timed = ranking.table.drop_nulls("total_ns").sort("total_ns", maintain_order=True)
    if ranking.goal.epochs is None or timed.is_empty():
        return
    best, first = ranking.best, timed.row(0, named=True)
    epochs = units.counted(ranking.goal.epochs, "epoch")
    if best["total_ns"] == first["total_ns"]:
        yield f"It finishes {epochs} first, in {units.duration(first['total_ns'])} with preparing."
        return
    own = "" if best["total_ns"] is None else f", against {units.duration(best['total_ns'])}"
    yield f"{_named(first)} finishes {epochs} first, in {units.duration(first['total_ns'])}{own}."


def _alternatives(ranking: Ranking) -> Iterator[str]:
    best = ranking.best
    if (largest := ranking.largest_trial)["samples"] > best["samples"]:
        speed = wording.speed(largest["throughput_sps"])
        yield f"Its largest trial, of {largest['samples']:,} samples, ran at {speed}."
    top = ranking.measured.row(0, named=True)
    if not top["within_limits"]:
        yield f"The limits rule out {_named(top)}, at {wording.speed(top['throughput_sps'])}."
    uncached = ranking.table.filter(~pl.col("application_cache"))
    if (
        best["application_cache"]
        and ranking.table["application_cache"].head(2).all()
        and uncached.height
    ):
        other = uncached.row(0, named=True)
        speed = wording.speed(other["throughput_sps"])
        yield f"The best without an application cache is {_named(other)}, at {speed}."


def _bottleneck(best: Mapping[str, Any]) -> Iterator[str]:
    if bound := wording.bound(best):
        yield f"Its bottleneck is {bound}: {_REMEDIES[best['bound_by']]}."


def _advice(ranking: Ranking) -> Iterator[str]:
    best = ranking.best
    if ranking.measured.height == 1:
        yield "Measure other splits of the pipeline, to have something to compare it with."
        return
    threads = f" with {units.counted(best['threads'], 'thread')}" if best["threads"] else ""
    if best["fully_online"]:
        yield f"Store nothing, and run every step in each epoch{threads}."
    else:
        packing = best["compression"]
        packed = "uncompressed" if packing == "none" else f"with {packing} compression"
        yield (
            f"Run the pipeline once up to and including {best['strategy']}, store the result "
            f"{packed}, and run the rest in each epoch{threads}. Keep random steps among the rest."
        )
    if best["cache"] != "cold":
        holder = "application" if best["application_cache"] else "page"
        yield f"Its speed needs the {holder} cache, so the data must fit in memory."
    if ranking.close_rivals.height:
        yield "Among the close calls take the cheapest, or repeat the runs."
    if ranking.goal.epochs is not None and (best["payoff_epoch"] or 0) > ranking.goal.epochs:
        yield f"For only {units.counted(ranking.goal.epochs, 'epoch')}, stay fully online instead."
