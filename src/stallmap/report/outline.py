"""Where each block stands on a page: its anchor, whether it is folded, and who links to it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import cast

from stallmap.model.finding import Finding
from stallmap.report.blocks import (
    Block,
    Chart,
    Column,
    Figure,
    Heatmap,
    Section,
    Table,
    Text,
    Widget,
)
from stallmap.report.columns import filled
from stallmap.report.figures import in_words

LEADING = 4
"""A section's figures after this many are folded, unless a finding links to them."""
_SEARCHED_ROWS = 200
_NAMING_COLUMNS = 3
_LEAST_NAME = 4


@dataclass(frozen=True, eq=False)
class Placed:
    block: Block
    anchor: str | None
    """Figures have one."""


@dataclass
class Part:
    section: Section
    anchor: str
    leading: list[Placed]
    folded: list[Placed] = field(default_factory=list)

    @property
    def figures(self) -> list[Placed]:
        return [placed for placed in (*self.leading, *self.folded) if placed.anchor]


class Outline:
    def __init__(self, sections: Sequence[Section], findings: Sequence[Finding]) -> None:
        self._used: Counter[str] = Counter()
        self.parts = [self._part(section) for section in sections]
        self._evidence = {id(finding): self._find(finding) for finding in findings}
        linked = {anchor for anchor, _ in self._evidence.values()}
        for part in self.parts:
            _fold(part, linked)

    def part(self, key: str | None, run: str | None) -> Part | None:
        return next((part for part in self._of_run(run) if part.section.key == key), None)

    def evidence(self, finding: Finding) -> tuple[str | None, int | None]:
        """The anchor that its link lands on and, in a table, the row that it speaks of."""
        return self._evidence[id(finding)]

    def _of_run(self, run: str | None) -> list[Part]:
        return [part for part in self.parts if run is None or part.section.run in (None, run)]

    def _part(self, section: Section) -> Part:
        anchor, placed = self._unique(section.key), []
        for block in _worth_showing(section.blocks):
            own = None
            if isinstance(block, Figure):
                words = re.findall("[a-z0-9]+", block.title.lower())
                own = self._unique("--".join([anchor, "-".join(words[:6]) or "figure"]))
            placed.append(Placed(block, own))
        return Part(section, anchor, placed)

    def _unique(self, name: str) -> str:
        self._used[name] += 1
        return name if self._used[name] == 1 else self._unique(f"{name}-{self._used[name]}")

    def _find(self, finding: Finding) -> tuple[str | None, int | None]:
        """A figure that claims the finding, has a row that it names, or is about its cause."""
        if (home := self.part(finding.section, finding.run)) is None:
            return None, None
        names = (finding.cause, finding.kind)
        for name in names:
            claiming = [
                (placed.anchor, _row_of(placed.block, finding))
                for part in self._of_run(finding.run)
                for placed in part.figures
                if (name if part is home else f"{finding.section}/{name}")
                in cast(Figure, placed.block).evidence_for
            ]
            if claiming:
                return min(claiming, key=lambda own: (own[1] is None, name not in (own[0] or "")))
        for name, placed in product(names, home.figures):
            if (row := _row_for(placed.block, name)) is not None:
                return placed.anchor, row
        for placed in home.figures:
            if (row := _row_in(placed.block, finding.title)) is not None:
                return placed.anchor, row
        stems = (f"-{stem}" for stem in re.findall(r"([a-z]{5})[a-z]*", finding.cause))
        anchors = [placed.anchor or "" for placed in home.figures]
        about = (anchor for stem in stems for anchor in anchors if stem in anchor)
        return next(about, next(iter(anchors), None)), None


def _row_of(block: Block, finding: Finding) -> int | None:
    """The row that its title names, else its evidence, else the first of its cause."""
    named = (_row_in(block, words) for words in (finding.title, *finding.evidence))
    return next((row for row in named if row is not None), _row_for(block, finding.cause))


def _row_for(block: Block, cause: str) -> int | None:
    if not isinstance(block, Table) or block.cause_key is None:
        return None
    causes = block.frame[block.cause_key].to_list()
    return causes.index(cause) if cause in causes else None


def _row_in(block: Block, words: str) -> int | None:
    """The row of a table of whose names, in its leading columns, the most occurs in the words."""
    if not isinstance(block, Table) or not words:
        return None
    naming = [column for column in block.columns[:_NAMING_COLUMNS] if column.unit in ("text", "id")]
    words = words.lower()

    def named(value: object, column: Column) -> int:
        name = (f"{column.label} {value}" if column.unit == "id" else str(value or "")).lower()
        parts = name.split(", ")
        occurs = all(
            part in words and re.search(rf"(?<!\w){re.escape(part)}(?!\w)", words) for part in parts
        )
        return len(name) if occurs and (len(name) >= _LEAST_NAME or f"'{name}'" in words) else 0

    scores = [
        sum(named(row[column.key], column) for column in naming)
        for row in block.frame.head(_SEARCHED_ROWS).iter_rows(named=True)
    ]
    return scores.index(max(scores)) if any(scores) else None


def _worth_showing(blocks: Sequence[Block]) -> Iterator[Block]:
    """An empty figure or column is left out, and a chart of one point becomes a line of text."""
    for block in blocks:
        if isinstance(block, Chart | Heatmap) and (words := in_words(block)) is not None:
            yield from [Text(words, "note")] * bool(words)
        elif not isinstance(block, Table):
            yield block
        elif columns := filled(block.frame, block.columns):
            yield replace(block, columns=columns)


def _fold(part: Part, linked: set[str | None]) -> None:
    def stays(placed: Placed) -> bool:
        block = placed.block
        warns = isinstance(block, Text) and block.tone == "warning"
        return warns or isinstance(block, Widget) or bool(placed.anchor and placed.anchor in linked)

    figures = part.figures
    if sum(not stays(placed) for placed in figures[LEADING:]) > 1:
        rest = part.leading[part.leading.index(figures[LEADING - 1]) + 1 :]
        part.folded = [placed for placed in rest if not stays(placed)]
        part.leading = [placed for placed in part.leading if placed not in part.folded]
