"""MindInsight's rule of a high and a low threshold on queue use, in both of its revisions.

Neither looks at the root's own queue, so neither tells a slow last operator from a slow consumer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from stallmap.model.errors import UsageError

DEFAULTS = {2020: (0.8, 0.2), 2025: (0.8, 0.6)}
_DROP = 0.1
"""The fall in usage from an input to the output that the 2025 rule flags."""


@dataclass(frozen=True)
class Thresholds:
    rule: int
    high: float
    low: float


def check_rule(rule: int) -> None:
    if rule not in DEFAULTS:
        raise UsageError(f"the rule is 2020 or 2025, not {rule!r}")


def choose_thresholds(rule: int, pair: Sequence[float] | None) -> Thresholds:
    pair = DEFAULTS[rule] if pair is None else pair
    numbers = isinstance(pair, Sequence) and all(isinstance(value, int | float) for value in pair)
    if not (numbers and len(pair) == 2 and 0 <= pair[1] <= pair[0] <= 1):
        raise UsageError(f"thresholds are HIGH,LOW with 0 <= LOW <= HIGH <= 1, not {pair!r}")
    return Thresholds(rule, *pair)


def flagged(table: pl.DataFrame, kept: Sequence[int], thresholds: Thresholds) -> list[int]:
    """The ids that the rule picks among those `kept`. An unknown usage is neither high nor low."""
    usage = dict(table.select("op_id", "output_queue_usage_rate").iter_rows())
    children = {id_: own or [] for id_, own in table.select("op_id", "children_id").iter_rows()}
    root = table["op_id"][0] if table.height else None
    known = [id_ for id_ in kept if id_ != root and usage[id_] is not None]
    if not known:
        # A lone root is flagged by default; filters that leave nothing to judge flag nothing.
        return list(kept) if table.height == 1 else []
    if all(usage[id_] >= thresholds.high for id_ in known):
        return [id_ for id_ in kept if id_ == root]
    inputs = {id_: [usage[child] for child in children[id_]] for id_ in known}
    rule = _rule_2020 if thresholds.rule == 2020 else _rule_2025
    return rule({id_: usage[id_] for id_ in known}, inputs, thresholds)


def _rule_2020(
    usage: Mapping[int, float], inputs: Mapping[int, list[float | None]], thresholds: Thresholds
) -> list[int]:
    low = [id_ for id_, own in usage.items() if own < thresholds.low]
    if len(low) == len(usage):
        return [id_ for id_ in low if not inputs[id_]]
    return [
        id_
        for id_ in low
        if inputs[id_] and all(rate is not None and rate >= thresholds.high for rate in inputs[id_])
    ]


def _rule_2025(
    usage: Mapping[int, float], inputs: Mapping[int, list[float | None]], thresholds: Thresholds
) -> list[int]:
    inner = [
        id_
        for id_, own in usage.items()
        if any(rate is not None and rate - own > _DROP for rate in inputs[id_])
    ]
    return inner + [id_ for id_, own in usage.items() if not inputs[id_] and own < thresholds.low]
