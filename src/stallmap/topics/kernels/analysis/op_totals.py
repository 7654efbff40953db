"""The rows of `ops` for a rank with spans: its kernels, calls and operators, totalled by name."""

import numpy as np
import polars as pl

from stallmap.model.columns import filled, frame_of, known, only_where, or_null, rows_at, rows_where
from stallmap.model.profile import Profile
from stallmap.model.tables.spans import KINDS
from stallmap.model.trace import Reduced, Trace, reducer
from stallmap.timeline.groups import Distributions, Labels, dense, grouped, sums
from stallmap.timeline.intervals import Times
from stallmap.timeline.span_arrays import NONE, Mask, Rows, SpanArrays, span_arrays

_KINDS = pl.Series(["device", "api", "host"], dtype=pl.Enum(["device", "api", "host"]))
_DEVICE, _API, _HOST = np.arange(3, dtype=np.uint8)
_PERCENTILES = {"median_ns": 0.5, "p90_ns": 0.9, "p99_ns": 0.99}


@reducer("ops")
def total_ops(trace: Trace) -> Reduced:
    """Step markers and Python frames are left out, so recording stacks changes no self time."""
    spans = trace.memo(span_arrays)
    nesting = spans.on_host & ~spans.is_frame
    is_call = spans.of_kind("launch", "sync") | spans.of_category("cuda_runtime", "cuda_driver")
    kind = np.where(spans.on_host, np.where(is_call, _API, _HOST), _DEVICE)
    counted = spans.is_work | (nesting & ~spans.is_step)
    group, example = _groups(spans, kind, counted)
    own = sums(group, spans.self_time(nesting), len(example))
    launchers = _launchers(spans, group)
    rows = frame_of(
        **rows_at(spans.frame, example, "device", "name").to_dict(),
        category=spans.frame["kind"][example],
        kind=_KINDS[kind[example]],
        **_statistics(Distributions(group, np.maximum(spans.end - spans.start, 0))),
        self_ns=own,
        **_launches(spans, group, kind[example], launchers),
        percent=_percent(own * counted[example], kind[example], spans.frame["device"][example]),
    )
    order = ("kind", "device", "self_ns", "name", "category")
    rows = rows_where(rows, counted[example])
    kernels = spans.frame["name"][example[launchers["group"].to_numpy()]]
    return {
        "ops": rows.sort(order, descending=[name == "self_ns" for name in order]),
        "launchers": frame_of(by=launchers["by"], time=launchers["time"], name=kernels),
    }


def derived_ops(profile: Profile) -> pl.DataFrame:
    # A file that states its own totals beside its spans would otherwise be counted twice.
    stated = profile.stored("ops").select("run", "kind").unique()
    rows = profile.reduce(total_ops)["ops"].cast({"kind": pl.String})
    if stated.is_empty():
        return rows
    return rows.join(stated, on=("run", "kind"), how="anti", maintain_order="left")


def _groups(spans: SpanArrays, kind: np.ndarray, counted: Mask) -> tuple[Labels, Rows]:
    """A label for each row of `ops`, and one span of each. Spans that are not counted share one."""
    classes = kind.astype(np.int32)
    devices = spans.frame["device"][spans.work].to_numpy()
    classes[spans.work] = len(_KINDS) + np.unique(devices, return_inverse=True)[1]
    classes *= len(KINDS) + 1
    classes += spans.kind
    classes, examples = dense(classes)
    codes = dense(spans.codes("name"))[0].astype(np.int64)
    codes *= len(examples)
    codes += classes + 1
    codes[~counted] = 0
    return dense(codes)


def _statistics(times: Distributions) -> dict[str, np.ndarray | pl.Series]:
    return {
        "calls": times.count,
        "total_ns": times.total,
        "avg_ns": times.total / times.count,
        "min_ns": times.least,
        "max_ns": times.most,
        **{name: times.quantile(level) for name, level in _PERCENTILES.items()},
        "std_ns": only_where(times.count > 1, times.deviation()),
    }


def _percent(own: Times, kind: np.ndarray, device: pl.Series) -> pl.Series:
    """Of all the self time of that kind on that device."""
    label, example = grouped(kind, filled(device, NONE))
    whole = sums(label, own, len(example))[label]
    return only_where(whole > 0, own / np.maximum(whole, 1) * 100)


def _launchers(spans: SpanArrays, group: Labels) -> pl.DataFrame:
    """The `time` of each `group` of device work, `by` what launched it, the most first."""
    work = spans.work[spans.parent[spans.work] != NONE]
    owner, names = spans.parent[work], spans.codes("name")
    pair, example = grouped(group[work], names[owner])
    pairs = frame_of(
        group=group[work[example]],
        by=spans.frame["name"][owner[example]],
        time=sums(pair, spans.end[work] - spans.start[work], len(example)),
    )
    return pairs.sort("time", "by", descending=[True, False], maintain_order=True)


def _launches(
    spans: SpanArrays, group: Labels, kind: np.ndarray, launchers: pl.DataFrame
) -> dict[str, pl.Series]:
    """For each group: what it moved, what launched most of it, and the work that it launched."""
    work, groups = spans.work, len(kind)
    size = spans.frame["bytes"][work]
    sized = np.bincount(group[work[known(size)]], minlength=groups) > 0
    moved = sums(group[work], filled(size, 0), groups)
    work = work[spans.parent[work] != NONE]
    launched = sums(group[spans.parent[work]], spans.end[work] - spans.start[work], groups)
    main = np.full(groups, launchers.height)
    np.minimum.at(main, launchers["group"].to_numpy(), np.arange(launchers.height))
    return {
        "bytes": only_where(sized, moved),
        "launched_by": or_null(launchers["by"])[main],
        "device_ns": only_where((kind == _HOST) & (launched > 0), launched),
    }
