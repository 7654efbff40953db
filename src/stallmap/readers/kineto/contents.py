"""The complete events of a whole file, as columns with times in integer nanoseconds."""

from typing import Any

import numpy as np

from stallmap.readers.kineto.columns import (
    FIELDS,
    INVALID,
    Details,
    EventColumns,
    Signature,
    layout,
)
from stallmap.readers.kineto.schema import MOST_US, Clock
from stallmap.readers.timeline.events import NONE, Numbers

_EXACT_BELOW_US = 2.0**43
"""Up to here, a double tells every nanosecond apart."""


class Contents:
    """Rows are in the order of the file."""

    def __init__(self) -> None:
        self.rows = 0
        self.details = Details()
        self._codes: dict[tuple[Any, ...], int] = {}
        self._parts: dict[str, list[Numbers]] = {name: [] for name in FIELDS}

    def add(self, batch: EventColumns) -> None:
        records, known = _records(batch), self._codes
        codes = np.array([known.setdefault(key, len(known)) for key in batch.signatures], np.int32)
        start, correlation = records["start"], records["correlation"].copy()
        correlation[list(batch.details.correlations)] = list(batch.details.correlations.values())
        batch.details.correlations.clear()
        columns = {
            "start": start.copy() if batch.clock is Clock.TEXT else _nanoseconds(start.copy()),
            "duration": _nanoseconds(records["duration"].copy()),
            "correlation": correlation,
            "external_id": np.where(records["external_id"] == 0, NONE, records["external_id"]),
            "signature": codes[records["signature"] - 1],
        }
        for name, column in columns.items():
            self._parts[name].append(column)
        self.details.extend(batch.details, self.rows)
        self.rows += len(records)

    def take(self, name: str) -> Numbers:
        """One of `FIELDS`. It can be taken once, so that its parts are freed."""
        return np.concatenate(self._parts.pop(name))

    def signatures(self) -> list[Signature]:
        return list(map(Signature._make, self._codes))


def is_exact(batch: EventColumns) -> bool:
    """Whether its clock kept every nanosecond."""
    if batch.clock is not Clock.DOUBLE:
        return True
    return bool(np.abs(_records(batch)["start"]).max(initial=0) < _EXACT_BELOW_US)


def _records(batch: EventColumns) -> Any:
    return np.frombuffer(batch.records, list(zip(FIELDS, layout(batch.clock), strict=True)))


def _nanoseconds(micros: Any) -> Numbers:
    """This overwrites its argument."""
    unfit = np.abs(micros) > MOST_US
    micros[unfit] = 0
    # Scaling the whole value would round it a second time.
    whole = np.floor(micros)
    times = whole.astype(np.int64) * 1000 + np.rint((micros - whole) * 1000).astype(np.int64)
    times[unfit] = INVALID
    return times  # type: ignore[no-any-return]
