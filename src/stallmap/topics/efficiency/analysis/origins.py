"""Where in the training each kernel comes from: its operator, phase, module and line."""

import re

import numpy as np
import polars as pl

from stallmap.model.columns import Texts
from stallmap.readers.timeline.nesting import nearest
from stallmap.timeline.sites import is_own_code
from stallmap.timeline.span_arrays import NONE, Mask, Rows, SpanArrays

PHASES = ("forward", "recomputation", "backward", "optimizer", "unknown")
PHASE = pl.Enum(PHASES)
_NODE = r"^autograd::engine::evaluate_function|^\w+Backward\d*$|::AccumulateGrad$"
_BUILT_IN_NODE = r"Backward\d+$"
_CHECKPOINT_NODE = r"Checkpoint\w*Backward$"
# No formula of autograd's calls one of these.
_FORWARD_ONLY = (
    r"^aten::(?:linear|conv[123]d|(?:layer|rms|batch|group)_norm|dropout|embedding"
    r"|scaled_dot_product_attention)$"
)
_CONVERSION = r"^aten::(to|_to_copy|contiguous|clone)$"
_NEVER = np.iinfo(np.int64).min
_SCOPES = {
    "recomputation": "rematted_computation",
    "backward": r"transpose\(|gradient_tape/",
    "forward": r"jvp\(",
}
_MODULE = "nn.Module: "


class HostRanges:
    """A rank's host spans, to be searched from the few that launch kernels."""

    def __init__(self, spans: SpanArrays) -> None:
        self.spans = spans
        # A span follows the one that holds it. Only a damaged link, which could loop, does not.
        self.parent = np.where(spans.parent < np.arange(len(spans)), spans.parent, NONE)
        self._is_range = spans.on_host & ~spans.is_frame

    def named(self, pattern: str) -> Mask:
        """Operators, labels and calls, but no Python frames."""
        return self.spans.named(self._is_range, re.compile(pattern).search)

    def enclosing(self, rows: Rows, chosen: Mask) -> Rows:
        return nearest(rows, chosen, self.parent) if chosen.any() else np.full(len(rows), NONE)


def origins(ranges: HostRanges, kernels: Rows) -> pl.DataFrame:
    """`operator`, `phase`, `module`, `line` and `converts`, for each of the rows `kernels`."""
    spans = ranges.spans
    owner, call = spans.parent[kernels], spans.rows_of(spans.frame["launch_id"].gather(kernels))
    origin = np.where(call != NONE, call, owner)
    # A copy's operator is `copy_`, and the one around that says why.
    around = np.where(owner == NONE, NONE, ranges.parent[owner])
    modules = lines = np.full(len(kernels), NONE)
    if spans.is_frame.any():
        is_module = spans.named(spans.is_frame, lambda name: name.startswith(_MODULE))
        modules = ranges.enclosing(origin, is_module)
        lines = ranges.enclosing(origin, spans.named(spans.is_frame, is_own_code))
    return pl.DataFrame(
        {
            "operator": _names(spans, owner),
            "phase": pl.Series(PHASES, dtype=PHASE).gather(_phases(ranges, origin, owner)),
            "module": _classes(_names(spans, modules)),
            "line": _names(spans, lines),
            "converts": (around != NONE) & ranges.named(_CONVERSION)[around],
        }
    )


def with_scopes(found: pl.DataFrame, scopes: pl.Series) -> pl.DataFrame:
    """XLA names where an operation came from:
    `jit(step)/jvp(Model)/Block_3/Dense_0/dot_general`."""
    scope = pl.col("scope")
    phases = (pl.when(scope.str.contains(mark)).then(pl.lit(own)) for own, mark in _SCOPES.items())
    inner = scope.str.extract(r"([A-Za-z]\w*)\)*/[^/]*$").str.replace(r"_\d+$", "")
    module = pl.when(~scope.str.contains(r"jit\([^/]*/[^/]*$")).then(inner)
    distinct, position = Texts(scopes.cast(pl.Categorical)).dense()
    own = distinct.to_frame("scope").select(
        phase=pl.coalesce(phases).cast(PHASE), module=module.cast(pl.Categorical)
    )
    return found.with_columns(column.fill_null(found[column.name]) for column in own[position])


def _phases(ranges: HostRanges, origin: Rows, owner: Rows) -> Rows:
    """Positions in `PHASES`."""
    spans, is_node = ranges.spans, ranges.named(_NODE)
    launched, node = spans.start[origin], ranges.enclosing(origin, is_node)
    optimizer = ranges.enclosing(origin, ranges.named(r"^Optimizer\.step"))
    # A closure runs the forward and backward passes inside the optimizer's step.
    ends = np.append(_NEVER, np.sort(spans.end[is_node]))
    last_backward = ends[np.searchsorted(ends, spans.end[optimizer], side="right") - 1]
    markers = np.flatnonzero(ranges.named(_FORWARD_ONLY))
    again = launched <= _recomputes_until(ranges, is_node, markers)[node]
    # A graph's kernels have no operators of their own, and can be of any phase.
    by_operator = (owner != NONE) & ~ranges.named("GraphLaunch")[origin]
    phases = {
        "recomputation": (node != NONE) & again,
        "backward": node != NONE,
        "optimizer": (optimizer != NONE) & (launched >= last_backward),
        "forward": by_operator & (is_node.any() or len(markers) > 0),
    }
    return np.select(list(phases.values()), [*map(PHASES.index, phases)], PHASES.index("unknown"))


def _recomputes_until(ranges: HostRanges, is_node: Mask, markers: Rows) -> Rows:
    """For each backward node, the end of the forward pass that it runs first, if it runs one."""
    end, node = ranges.spans.end, ranges.enclosing(markers, is_node)
    # With use_reentrant=True, the real backward pass has nodes of its own inside this one.
    until = np.where(ranges.named(_CHECKPOINT_NODE), end, _NEVER)
    inside = (node != NONE) & ranges.named(_BUILT_IN_NODE)[node]
    np.maximum.at(until, node[inside], end[markers[inside]])
    return until


def _names(spans: SpanArrays, rows: Rows) -> pl.Series:
    return spans.frame["name"].gather(pl.Series(rows).set(pl.Series(rows == NONE), None))


def _classes(modules: pl.Series) -> pl.Series:
    distinct, position = Texts(modules).dense()
    classes = distinct.str.strip_prefix(_MODULE).str.replace(r"_\d+$", "")
    return classes.cast(pl.Categorical).gather(position)
