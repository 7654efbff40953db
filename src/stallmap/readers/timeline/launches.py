"""The host call and the operator behind each piece of device work."""

import numpy as np

from stallmap.readers.timeline.events import NONE, Events, Numbers
from stallmap.readers.timeline.nesting import nearest


def calls(events: Events) -> Numbers:
    """For each device row, the call with its correlation id. A graph launch has many rows."""
    work = np.arange(events.hosts, len(events))
    return _match(events, "correlation", work, np.flatnonzero(events.is_call))


def owners(events: Events, call: Numbers, parent: Numbers, markers: Numbers) -> Numbers:
    """For each device row, the operator or labelled range that launched it."""
    can_own = events.on_host & ~events.is_call & ~events.is_frame
    can_own[markers] = False
    owner = nearest(call, can_own, parent)
    if not len(orphans := np.flatnonzero(owner == NONE)):
        return owner
    work = events.hosts + orphans
    named = _match(events, "external_id", work, np.flatnonzero(can_own))
    # Some releases repeat the correlation id as the external id, where it matches only by chance.
    trusted = events.numbers("external_id", work) != events.numbers("correlation", work)
    owner[orphans] = np.where(trusted & (events.start[named] <= events.start[work]), named, NONE)
    return owner


def _match(events: Events, column: str, rows: Numbers, among: Numbers) -> Numbers:
    """For each of `rows`, the first of `among` with the same value in the column."""
    if not len(rows) or not len(among):
        return np.full(len(rows), NONE)
    wanted, offered = events.numbers(column, rows), events.numbers(column, among)
    order = np.argsort(offered, kind="stable")
    offered = offered[order]
    position = np.searchsorted(offered, wanted).clip(max=len(among) - 1)
    return np.where((offered[position] == wanted) & (wanted != NONE), among[order[position]], NONE)
