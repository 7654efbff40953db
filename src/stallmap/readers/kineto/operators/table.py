"""The rows of `work`: each outermost listed operator, with the device work that it launched."""

import re
from contextlib import suppress

import msgspec
import numpy as np
import polars as pl

from stallmap.model.columns import filled, found_in, or_null, rows_at
from stallmap.model.tables.spans import DOWNLOAD, UPLOAD
from stallmap.readers.kineto.operators.calls import CONVOLUTION_NODE, Calls
from stallmap.readers.kineto.operators.formulas import convolution_cost, cost_of, formula_of
from stallmap.readers.kineto.operators.tensors import Arguments, Call
from stallmap.readers.timeline.events import NONE, Mask, Numbers
from stallmap.readers.timeline.nesting import nearest
from stallmap.readers.work.cost import MATRIX, Cost
from stallmap.readers.work.peaks import Peaks
from stallmap.readers.work.table import cost_table, device_work, work_table

_OVER_LINK = re.compile(f"{UPLOAD}|{DOWNLOAD.removeprefix('(?i)')}|PtoP")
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
    parent = filled(spans["parent"], NONE)
    chosen = np.zeros(spans.height, bool)
    chosen[rows] = True
    top = _outermost(rows, chosen, parent)
    _take_inner_arguments(spans, code, rows, top)
    is_copy = (spans["kind"] == "memory").to_numpy()
    work_rows = np.flatnonzero((spans["kind"] == "compute").to_numpy() | is_copy)
    owner = nearest(parent[work_rows], chosen, parent)
    work_rows, owner = work_rows[owner != NONE], top[np.searchsorted(rows, owner[owner != NONE])]
    rows = rows[top == rows]
    ran = device_work(spans, work_rows, owner)
    own_work = np.full(len(rows), ran.height)
    own_work[np.searchsorted(rows, ran["call"].to_numpy())] = np.arange(ran.height)
    # Memory-bound operators count where a device ran them, and a copy over a link is not one.
    bound, copies = own_work < ran.height, is_copy[work_rows]
    bound[np.searchsorted(rows, owner[copies][_crosses_link(spans, work_rows[copies])])] = False
    wanted = bound | _is_matrix(known)[code[rows]]
    rows, own_work = rows[wanted], own_work[wanted]
    used, position = np.unique(code[rows], return_inverse=True)
    costs = [cost_of(known[index]) for index in used.tolist()]
    if calls.sequence_numbers:
        for span, cost in _old_convolutions(spans, calls, span_of_row, known, code).items():
            if (at := np.searchsorted(rows, span)) < len(rows) and rows[at] == span:
                position[at] = len(costs)
                costs.append(cost)
    has_cost = np.array([cost is not None for cost in costs], bool)
    is_matrix = np.array([cost is not None and cost.family in MATRIX for cost in costs], bool)
    wanted = is_matrix[position] | (has_cost[position] & (own_work < ran.height))
    found = [
        pl.Series("span_id", rows[wanted]),
        *rows_at(spans, rows[wanted], "rank", "step", "name"),
        *rows_at(pl.DataFrame([*map(or_null, ran)]), own_work[wanted]),
        *rows_at(cost_table(costs), position[wanted]),
    ]
    return work_table(pl.DataFrame(found), peaks)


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


def _crosses_link(spans: pl.DataFrame, copies: Numbers) -> Mask:
    return np.array([found_in(_OVER_LINK, name) for name in spans["name"][copies].to_list()], bool)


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
