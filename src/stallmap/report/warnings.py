"""Warnings for people: what many files have in common is said once."""

import os
from collections.abc import Sequence

from stallmap.model.notice import Notice
from stallmap.model.units import listed

_LEAST_GROUP = 3


def grouped(notices: Sequence[Notice]) -> list[str]:
    groups: dict[str, list[Notice]] = {}
    for notice in notices:
        groups.setdefault(notice.code or notice.text, []).append(notice)
    lines: list[str] = []
    for members in groups.values():
        places = [os.path.basename(notice.place) for notice in members]
        if len({notice.place for notice in members}) < _LEAST_GROUP:
            lines += map(str, members)
        elif len({notice.text for notice in members}) == 1:
            lines.append(f"{listed(places, 3)}: {members[0].text}")
        else:
            lines.append(f"{members[0]} (likewise {listed(places[1:], 2)})")
    return lines
