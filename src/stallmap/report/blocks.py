"""What a report section is made of. The terminal, HTML and notebooks all render these.

Every string in a block is plain text. The renderers escape it, so a section never does.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast

from stallmap.model.units import Unit

if TYPE_CHECKING:
    import polars as pl

Values: TypeAlias = "Sequence[Any] | pl.Series"


@dataclass(frozen=True, kw_only=True)
class Figure:
    """A block with a title of its own, which a link can land on. A notebook can display it."""

    evidence_for: Sequence[str] = ()
    """The causes or kinds of the findings that it bears out. For a finding whose `section` is
    another than this block's, write `section/cause`."""

    def _repr_html_(self) -> str:
        return Section("chart", "", [cast("Block", self)])._repr_html_()


@dataclass(frozen=True)
class Text:
    text: str
    tone: Literal["plain", "note", "warning", "code"] = "plain"


@dataclass(frozen=True)
class Stat:
    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Stats:
    """A row of headline figures."""

    items: Sequence[Stat]


@dataclass(frozen=True)
class Column:
    key: str
    label: str
    unit: Unit = "text"
    whole: str | None = None
    """The key of the text that this column abbreviates, which a page searches and can show."""


@dataclass(frozen=True)
class Table(Figure):
    """Every row, in order of importance. A renderer that must cut keeps the first, and says so."""

    title: str
    frame: pl.DataFrame
    columns: Sequence[Column]
    note: str = ""
    terminal_rows: int | None = 12
    """None shows every row, and 0 leaves the table to the HTML."""
    html_rows: int = 100
    """How many a page draws before the table is scrolled."""
    in_summary: bool = False
    """Also print it in `stallmap report`, which otherwise shows only figures and text."""
    cause_key: str | None = None
    """The key of the cause that each row bears out, where rows stand for findings."""


@dataclass(frozen=True)
class Axis:
    """Values stay in base units (ns, bytes, bytes/s, 0 to 1). The renderer scales and labels."""

    label: str = ""
    unit: Unit = "number"
    """`text` makes an axis of categories."""
    log: bool = False


@dataclass(frozen=True)
class Series:
    name: str
    x: Values
    y: Values
    style: Literal["bar", "line", "points", "line+points", "step", "area", "dashed", "cross"] = (
        "bar"
    )
    """A `step` and an `area` hold each value until the next."""
    colour: str | None = None
    """The thing that it stands for, if not `name`. One thing has one colour in a whole report."""
    hover: Values | None = None
    """Further text for each point's tooltip. It may have several lines."""
    error: Values | None = None
    """Half the length of each point's error bar."""
    error_below: Values | None = None
    """The length of its lower part, where that differs."""
    size: Values | None = None
    """A weight for each point, shown as its area."""
    in_legend: bool = True
    is_mark: bool = False
    """It marks places along x, so its height is no reading, and a tooltip does not give it."""


@dataclass(frozen=True)
class Chart(Figure):
    """Keep each under about 5,000 points: aggregate first, and say so in `note`."""

    title: str
    series: Sequence[Series]
    x: Axis
    y: Axis
    stacked: bool = False
    horizontal: bool = False
    """Bars run along x, and the categories are in y, first at the top."""
    note: str = ""
    wide: bool = False
    """Take a whole row of the page, not half of one."""


@dataclass(frozen=True)
class Heatmap(Figure):
    title: str
    columns: Sequence[str]
    rows: Sequence[str]
    values: Sequence[Sequence[float | None]]
    """One list for each of `rows`."""
    x_label: str
    y_label: str
    z: Axis
    note: str = ""
    wide: bool = False


@dataclass(frozen=True)
class Widget(Figure):
    """An interactive part, drawn by a script `NAME.js` and styled by `NAME.css` beside it, if any.

    The script calls `stallmap.widget(NAME, (element, data) => ...)`; see `assets/report.js` for
    the helpers. It must insert text as text, never as HTML.
    """

    title: str
    script: Path
    data: Mapping[str, Any]
    note: str = ""
    colours: Sequence[str] = ()
    """The things whose colours the script will ask `stallmap.colour` for."""
    helpers: Sequence[Path] = ()
    """Further scripts that it needs."""

    @property
    def name(self) -> str:
        return self.script.stem


Block = Text | Stats | Table | Chart | Heatmap | Widget


@dataclass(frozen=True)
class Section:
    key: str
    """What a finding's `section` names, to link here."""
    title: str
    blocks: Sequence[Block] = field(default_factory=tuple)
    run: str | None = None
    """Set where the section covers one run."""
    leads: bool = False
    """It bears out the verdict, so a page shows it before the findings."""

    def _repr_html_(self) -> str:
        """Blocks know no renderer, so the notebook's is looked up when one asks."""
        return str(pkgutil.resolve_name("stallmap.report.html:notebook_frame")([self]))
