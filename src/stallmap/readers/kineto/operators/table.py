"""The rows of `work`: each outermost listed operator, with the device work that it launched."""

from contextlib import suppress

import msgspec
import numpy as np
import polars as pl

from stallmap.model.tables.spans import DOWNLOAD, UPLOAD
from stallmap.readers.kineto.operators.calls import CONVOLUTION_NODE, Calls
from stallmap.readers.kineto.operators.formulas import convolution_cost, cost_of, formula_of
from stallmap.readers.kineto.operators.tensors import Arguments, Call
from stallmap.readers.timeline.events import NONE, Mask, Numbers
from stallmap.readers.timeline.nesting import nearest
from stallmap.readers.work.cost import Cost
from stallmap.readers.work.peaks import Peaks
from stallmap.readers.work.table import IS_MATRIX, cost_table, device_work, work_table

_GRADIENTS = ("aten::cudnn_convolution_backward_input", "aten::cudnn_convolution_backward_weight")


def operator_work(
    spans: pl.DataFrame, calls: Calls, span_of_row: Numbers, peaks: Peaks
) -> pl.DataFrame:
    """`span_of_row` has the span of each of the file's timed events, or `NONE`."""
    known = calls.distinct()
    rows, codes = span_of_row[np.asarray(calls.rows)], np.asarray(calls.codes)
    code = np.full(spans.height + 1, NONE, np.int32)
    code[rows] = codes
    listed = np.array([formula_of(call.name) is not None for call in known])
    rows = np.sort(rows[listed[codes] & (rows != NONE)])
    parent = spans["parent"].fill_null(NONE).to_numpy()
    chosen = np.zeros(spans.height, bool)
    chosen[rows] = True
    top = _outermost(rows, chosen, parent)
    _take_inner_arguments(spans, code, rows, top)
    work = spans.select(pl.col("kind").is_in(["compute", "memory"]).arg_true()).to_series()
    work_rows = work.to_numpy().astype(np.int64)
    owner = nearest(parent[work_rows], chosen, parent)
    work_rows, owner = work_rows[owner != NONE], top[np.searchsorted(rows, owner[owner != NONE])]
    rows = rows[top == rows]
    found = spans.select("rank", "step", "name", span_id="id")[rows].with_columns(code=code[rows])
    ran = device_work(spans, work_rows, owner)
    found = found.join(ran, left_on="span_id", right_on="call", how="left", maintain_order="left")
    # Memory-bound operators count where a device ran them, and a copy over a link is not one.
    bound = found["device_ns"].is_not_null() & ~found["span_id"].is_in(
        pl.Series(owner[_crosses_link(spans, work_rows)]).implode()
    )
    found = found.filter(bound | pl.Series(_is_matrix(known)[code[rows]]))
    used, position = np.unique(found["code"].to_numpy(), return_inverse=True)
    costs = [cost_of(known[index]) for index in used.tolist()]
    if calls.sequence_numbers:
        place = found["span_id"].to_numpy()
        for span, cost in _old_convolutions(spans, calls, span_of_row, known, code).items():
            if (at := np.searchsorted(place, span)) < len(place) and place[at] == span:
                position[at] = len(costs)
                costs.append(cost)
    found = found.hstack(cost_table(costs)[position])
    return work_table(
        found.filter(IS_MATRIX | (pl.col("device_ns").is_not_null() & ~IS_MATRIX)), peaks
    )


def _is_matrix(known: list[Call]) -> Mask:
    """By name alone, which spares the formulas of all that ran on the host."""
    words = ("mm", "mv", "convolution", "attention", "attn")
    return np.array([any(word in call.name for word in words) for call in known])


def _outermost(rows: Numbers, chosen: Mask, parent: Numbers) -> Numbers:
    """For each of the chosen rows, which are in order, the outermost of them that holds it."""
    above = nearest(parent[rows], chosen, parent)
    position = np.where(above == NONE, np.arange(len(rows)), np.searchsorted(rows, above))
    while not np.array_equal(further := position[position], position):
        position = further
    return np.asarray(rows[position])


def _take_inner_arguments(
    spans: pl.DataFrame, code: np.ndarray, rows: Numbers, top: Numbers
) -> None:
    """Autocast and DTensor call an operator again, with the types and shards that really ran."""
    names = spans["name"].to_physical().to_numpy()
    again = (top != rows) & (names[top] == names[rows])
    code[top[again]] = code[rows[again]]


def _crosses_link(spans: pl.DataFrame, rows: Numbers) -> Mask:
    crosses = np.zeros(len(rows), bool)
    copies = np.flatnonzero((spans["kind"].gather(rows) == "memory").to_numpy())
    names = spans["name"].gather(rows[copies]).cast(pl.String)
    crosses[copies] = names.str.contains(f"{UPLOAD}|{DOWNLOAD}|PtoP").to_numpy()
    return crosses


def _old_convolutions(
    spans: pl.DataFrame, calls: Calls, span_of_row: Numbers, known: list[Call], code: np.ndarray
) -> dict[int, Cost]:
    """Before PyTorch 2.1, strides were not recorded. The backward pass shows what came of them."""
    numbered = [(int(span_of_row[row]), number) for row, number in calls.sequence_numbers.items()]
    made = [(span, known[code[span]], number) for span, number in numbered if span != NONE]
    nodes = {n: call for _, call, n in made if n != NONE and CONVOLUTION_NODE.fullmatch(call.name)}
    gradients = spans.filter(pl.col("name").is_in(_GRADIENTS))["parent"].value_counts()
    passes = dict(gradients.iter_rows())
    costs = {}
    for span, call, number in made:
        with suppress(LookupError, ValueError, msgspec.DecodeError):
            args = Arguments(call)
            if call.name == "aten::cudnn_convolution_backward":
                costs[span] = convolution_cost(args[0], args[2], args[1].dims, False, passes[span])
            elif call.name == "aten::convolution":
                x, w, y = args[0], args[1], Arguments(nodes[number])[0].dims
                enlarges = x.dims[1] == w.dims[0] and y[2] > x.dims[2] + w.dims[2]
                costs[span] = convolution_cost(x, w, y, y[1] != w.dims[0] or enlarges)
    return costs
