"""The rows of `ops` for a rank with spans: its kernels, calls and operators, totalled by name."""

import numpy as np
import polars as pl

from stallmap.model.profile import Profile
from stallmap.model.tables.spans import KINDS
from stallmap.model.trace import Reduced, Trace, reducer
from stallmap.timeline.groups import Distributions, Labels, dense, sums
from stallmap.timeline.span_arrays import NONE, Mask, Rows, SpanArrays, span_arrays

_KINDS = pl.Series(["device", "api", "host"], dtype=pl.Enum(["device", "api", "host"]))
_PERCENTILES = {"median_ns": 0.5, "p90_ns": 0.9, "p99_ns": 0.99}


@reducer("ops")
def total_ops(trace: Trace) -> Reduced:
    """Step markers and Python frames are left out, so recording stacks changes no self time."""
    spans = trace.memo(span_arrays)
    nesting = spans.on_host & ~spans.is_frame
    is_call = spans.of_kind("launch", "sync") | spans.of_category("cuda_runtime", "cuda_driver")
    kind = np.where(spans.on_host, np.where(is_call, np.uint8(1), np.uint8(2)), np.uint8(0))
    counted = spans.is_work | (nesting & ~spans.is_step)
    group, example = _groups(spans, kind, counted)
    launchers = _launchers(spans, group)
    rows = spans.frame.select("device", "name", category="kind")[example].with_columns(
        kind=_KINDS.gather(kind[example]),
        counted=counted[example],
        **_statistics(Distributions(group, np.maximum(spans.end - spans.start, 0))),
        self_ns=sums(group, spans.self_time(nesting), len(example)),
        **_launches(spans, group, example, launchers),
    )
    of_kind = pl.col("self_ns").sum().over("kind", "device")
    ops = rows.filter("counted").with_columns(
        pl.col("std_ns").fill_nan(None),
        percent=pl.when(of_kind > 0).then(pl.col("self_ns") / of_kind * 100),
        device_ns=pl.when(pl.col("kind") == "host", pl.col("device_ns") > 0).then("device_ns"),
    )
    ops = ops.drop("counted").sort("kind", "device", -pl.col("self_ns"), "name", "category")
    kernels = spans.frame["name"].gather(example).gather(launchers["group"])
    return {"ops": ops, "launchers": launchers.drop("group").with_columns(name=kernels)}


def derived_ops(profile: Profile) -> pl.DataFrame:
    # A file that states its own totals beside its spans would otherwise be counted twice.
    stated = profile.stored("ops").select("run", "kind").unique()
    rows = profile.reduce(total_ops)["ops"].cast({"kind": pl.String})
    return rows.join(stated, on=("run", "kind"), how="anti", maintain_order="left")


def _groups(spans: SpanArrays, kind: np.ndarray, counted: Mask) -> tuple[Labels, Rows]:
    """A label for each row of `ops`, and one span of each. Spans that are not counted share one."""
    classes = kind.astype(np.int32)
    devices = spans.frame["device"].gather(spans.work).to_numpy()
    classes[spans.work] = len(_KINDS) + np.unique(devices, return_inverse=True)[1]
    classes *= len(KINDS) + 1
    classes += spans.kind
    classes, examples = dense(classes)
    codes = dense(spans.codes("name"))[0].astype(np.int64)
    codes *= len(examples)
    codes += classes + 1
    codes[~counted] = 0
    return dense(codes)


def _statistics(times: Distributions) -> dict[str, np.ndarray]:
    return {
        "calls": times.count,
        "total_ns": times.total,
        "avg_ns": times.total / times.count,
        "min_ns": times.least,
        "max_ns": times.most,
        **{name: times.quantile(level) for name, level in _PERCENTILES.items()},
        "std_ns": times.deviation(),
    }


def _launchers(spans: SpanArrays, group: Labels) -> pl.DataFrame:
    """The `time` of each `group` of device work, `by` what launched it, the most first."""
    work = spans.work[spans.parent[spans.work] != NONE]
    by = spans.frame["name"].gather(spans.parent[work])
    time = spans.end[work] - spans.start[work]
    pairs = pl.DataFrame({"group": group[work], "by": by, "time": time})
    return pairs.group_by("group", "by").sum().sort("time", "by", descending=[True, False])


def _launches(
    spans: SpanArrays, group: Labels, example: Rows, launchers: pl.DataFrame
) -> dict[str, pl.Series]:
    """For each group: what it moved, what launched most of it, and the work that it launched."""
    work, groups = spans.work, len(example)
    size = spans.frame["bytes"].gather(work)
    sized = np.bincount(group[work[size.is_not_null().to_numpy()]], minlength=groups) > 0
    moved = pl.Series(sums(group[work], size.fill_null(0).to_numpy(), groups))
    work = work[spans.parent[work] != NONE]
    owner, time = spans.parent[work], spans.end[work] - spans.start[work]
    main = launchers.unique("group", keep="first")
    return {
        "bytes": moved.set(pl.Series(~sized), None),
        "launched_by": main["by"].clear(groups).scatter(main["group"], main["by"]),
        "device_ns": pl.Series(sums(group[owner], time, groups)),
    }
