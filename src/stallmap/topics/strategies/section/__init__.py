"""The ranking of preprocessing strategies, and what each setting changes."""

from dataclasses import replace

from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.report.blocks import Block, Section, Stat, Stats, Text
from stallmap.topics.strategies.analysis import Ranking, default_rankings, wording
from stallmap.topics.strategies.analysis.studies import unranked_readings
from stallmap.topics.strategies.section import activity, charts, sliders, tables

_KEY, _TITLE = "strategies", "Preprocessing strategies"
_MOST_STUDIES = 12


def sections(profile: Profile) -> list[Section]:
    rankings = profile.memo(default_rankings)
    made = [section(ranking, study.runs[0]) for study, ranking in rankings[:_MOST_STUDIES]]
    if left := len(rankings) - len(made):
        note = f"This leaves out {units.counted(left, 'more pipeline')}. Name its files to see one."
        made[-1] = replace(made[-1], blocks=[*made[-1].blocks, Text(note, "note")])
    if not (readings := unranked_readings(profile)).is_empty():
        text = Text("This machine activity has no run table beside it, so it is not ranked.")
        made.append(Section(_KEY, _TITLE, [text, *activity.unranked(readings)]))
    return made


def section(ranking: Ranking, run: str | None = None) -> Section:
    leading, *every = tables.ranked(ranking)
    blocks: list[Block] = [
        _headline(ranking),
        leading,
        *sliders.widget(ranking),
        *charts.trade_off(ranking),
        *charts.thread_scaling(ranking),
        *charts.time_to_finish(ranking),
        *every,
        tables.compression(ranking),
        tables.caching(ranking),
        tables.threads(ranking),
        *activity.blocks(ranking),
    ]
    return Section(_KEY, _TITLE, blocks, run)


def _headline(ranking: Ranking) -> Stats:
    best = ranking.best
    payoff = best["payoff_epoch"]
    items = [
        Stat(
            "Throughput",
            wording.speed(best["throughput_sps"]),
            f"{best['label']}; first of {ranking.table.height:,}",
        ),
        Stat("Storage", wording.storage(best["full_stored_bytes"]), f"for {ranking.scope}"),
        Stat(
            "Offline time",
            "none" if best["fully_online"] else units.show(best["full_offline_ns"], "ns"),
            f"pays off in epoch {payoff:,}" if payoff and not best["fully_online"] else "",
        ),
        Stat("Epoch", units.duration(best["full_online_ns"]), "of the input pipeline alone"),
    ]
    if ranking.goal.epochs is not None:
        label = f"Time for {units.counted(ranking.goal.epochs, 'epoch')}"
        items.append(Stat(label, units.show(best["total_ns"], "ns"), "offline time included"))
    return Stats(items)
