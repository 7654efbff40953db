"""Real traces as the events that timelines are built of, so that tests can change them quickly."""

from functools import cache

import polars as pl

import stallmap
from stallmap.model import tables
from stallmap.model.notice import Notice
from stallmap.model.options import ReadOptions
from stallmap.model.profile import Profile
from stallmap.model.trace import RankSpans
from stallmap.readers.timeline import build_timeline

ON_DEVICE = pl.col("device").is_not_null()


@cache
def events_of(path):
    """By rank, without Python frames, and the world size."""
    profile = stallmap.load(path, cache=False, jobs=1)
    ranks = {
        spans["rank"][0]: spans.filter(pl.col("category") != "python_function").select(
            *("name", "lane", "device", "start_ns", "duration_ns"),
            category=pl.col("category").replace("step", "user_annotation"),
            correlation=pl.when(ON_DEVICE).then("launch_id").otherwise("id"),
        )
        for spans in profile.iter_spans()
    }
    return ranks, profile.stated.get("world_size")


def profile_from(ranks, world_size=None):
    origin = {"run": pl.lit("job"), "source": pl.lit("job.json")}
    parts, stored, notices = [], {"steps": [], "collectives": []}, []
    for rank, events in ranks.items():
        built = build_timeline(events, ReadOptions(), rank=rank)
        spans = built.tables["spans"]
        parts.append(RankSpans("job", rank, "job.json", spans.height, spans.clone))
        notices += [Notice.at("job.json", said) for said in built.warnings]
        for name, frames in stored.items():
            frames.append(built.tables[name].with_columns(**origin))
    facts = {"producer": "pytorch", "world_size": world_size, "step_source": built.step_source}
    known = {name: str(value) for name, value in facts.items() if value}
    stored["facts"] = [
        pl.DataFrame({"name": [*known], "value": [*known.values()]}).with_columns(**origin)
    ]
    stored = {name: tables.conform(name, pl.concat(frames)) for name, frames in stored.items()}
    return Profile(stored, parts, notices=notices)
