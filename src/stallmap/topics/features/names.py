"""The column names of a feature table, which are edge_profile's."""

import re
from typing import Literal

FILE, LABEL, FAMILY = TEXT_COLUMNS = ("file", "model", "model_family")

OP_MEASURES = {
    "time_percent_": ("percent", 1.0),
    "time_ms_": ("total_ns", 1e6),
    "num_calls_": ("calls", 1.0),
    "avg_us_": ("avg_ns", 1e3),
    "min_us_": ("min_ns", 1e3),
    "max_ms_": ("max_ns", 1e6),
}
"""Each prefix's column in `ops`, and what it is divided by. The mixed units are edge_profile's."""
STATISTICS = ("avg", "min", "max")
INDICATOR = "indicator_"

Group = Literal["gpu", "api", "host", "system"]

_PREFIX = re.compile("|".join([*OP_MEASURES, INDICATOR, *(f"{word}_" for word in STATISTICS)]))
_API = re.compile(r"(?:cuda|cu|hip)[A-Z]\w*")
_HOST = re.compile(r"(?:aten|autograd|c10d|prim|torch)::[^(<]*|\w+Backward\d*")
_SIGNAL = re.compile(r"[^A-Z ]+_\([^ ]*\)")


def split_column(column: str) -> tuple[str, str]:
    """A column's prefix, and the kernel, call or signal that it measures."""
    prefix = _PREFIX.match(column)
    return (prefix[0], column[prefix.end() :]) if prefix else ("", column)


def feature_column(header: str) -> str | None:
    """A saved table's header as a feature's name, or None if it is no feature's."""
    prefix, name = split_column(header.lower())
    if not (prefix and name):
        return None
    is_signal = prefix not in OP_MEASURES and prefix != INDICATOR
    return prefix + (name if is_signal else header[len(prefix) :])


def signal_name(name: str, unit: str | None) -> str:
    """`SM Clock` in MHz is `sm_clock_(mhz)`."""
    return (f"{name} ({unit})" if unit else name).lower().replace(" ", "_")


def guess_group(column: str) -> Group:
    """A saved table does not say what its columns came from, so their spelling has to."""
    prefix, name = split_column(column)
    if prefix not in OP_MEASURES and (prefix != INDICATOR or _SIGNAL.fullmatch(name)):
        return "system"
    if _API.fullmatch(name):
        return "api"
    return "host" if _HOST.fullmatch(name) else "gpu"
