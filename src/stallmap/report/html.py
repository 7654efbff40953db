"""A page as one HTML file that needs no network."""

import importlib.util
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.report import figures
from stallmap.report.blocks import Block, Chart, Heatmap, Section, Table, Widget
from stallmap.report.jsonout import to_json
from stallmap.report.palette import Palette
from stallmap.report.summary import Page
from stallmap.report.warnings import grouped

_ASSETS = Path(__file__).parent / "assets"
_MOST_FINDINGS = 40
_MOST_LISTED = 200
_CELL_CHARACTERS = 400


def render_html(page: Page) -> str:
    """A `Page` without a title is only its sections."""
    drawn = _Drawings()
    sections = [
        {"anchor": _anchor(page, index), "section": section, "blocks": drawn.add(section.blocks)}
        for index, section in enumerate(page.sections)
    ]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"counted": units.counted, "prose": _prose}
    data = to_json({"drawings": drawn.items, "colours": drawn.palette.colours}, pretty=False)
    return environment.get_template("report.html").render(
        page=page,
        warnings=grouped(page.notices),
        sections=sections,
        findings=[_finding(page, finding) for finding in page.findings[:_MOST_FINDINGS]],
        most_listed=_MOST_LISTED,
        styles=_inline([_ASSETS / "report.js", *drawn.scripts], "css"),
        scripts=_inline([_ASSETS / "report.js", *drawn.scripts], "js"),
        plotly=Markup(_plotly() if drawn.has_charts else ""),
        # Without "<", nothing in the data can end its script element or open a comment.
        data=Markup(data.replace("<", "\\u003c")),
    )


def notebook_frame(content: Page | Sequence[Section]) -> str:
    """A frame, because notebooks differ in which scripts and styles they let an output have."""
    page = content if isinstance(content, Page) else Page(title="", verdict="", sections=content)
    return (
        f'<iframe srcdoc="{escape(render_html(page))}" sandbox="allow-scripts allow-downloads" '
        'style="width:100%;height:640px;border:0;resize:vertical"></iframe>'
    )


@dataclass
class _Drawings:
    """Collects what the page's script will draw, while blocks become template input."""

    palette: Palette = field(default_factory=Palette)
    items: list[dict[str, Any]] = field(default_factory=list)
    scripts: list[Path] = field(default_factory=list)
    has_charts: bool = False

    def add(self, blocks: Sequence[Block]) -> list[dict[str, Any]]:
        return [self._view(block) for block in blocks if not _is_blank(block)]

    def _view(self, block: Block) -> dict[str, Any]:
        view: dict[str, Any] = {"type": type(block).__name__, "block": block}
        if isinstance(block, Table):
            return view | {"rows": _rows(block)}
        if isinstance(block, Widget):
            self.palette.assign(list(block.colours))
            self.scripts.append(block.script)
            self.items.append({"widget": block.name, "data": block.data})
        elif isinstance(block, Chart | Heatmap):
            self.has_charts = True
            self.items.append(
                figures.chart_figure(block, self.palette)
                if isinstance(block, Chart)
                else figures.heatmap_figure(block)
            )
            view["height"] = self.items[-1]["layout"]["height"]
        return view | {"drawing": len(self.items) - 1}


def _prose(text: str) -> Markup:
    """Escaped text, with what is between backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text)))


def _is_blank(block: Block) -> bool:
    if isinstance(block, Chart):
        return not any(len(series.x) for series in block.series)
    return isinstance(block, Table) and block.frame.is_empty()


def _rows(table: Table) -> list[list[dict[str, Any]]]:
    """Each cell's text and, for a number, the value that it sorts by."""
    return [
        [
            {
                "text": units.shorten(units.show(row[column.key], column.unit), _CELL_CHARACTERS),
                "value": row[column.key] if isinstance(row[column.key], int | float) else None,
                "numeric": column.unit != "text",
            }
            for column in table.columns
        ]
        for row in table.frame.head(table.html_rows).iter_rows(named=True)
    ]


def _anchor(page: Page, index: int) -> str:
    key = page.sections[index].key
    earlier = sum(section.key == key for section in page.sections[:index])
    return f"{key}-{earlier + 1}" if earlier else key


def _link(page: Page, key: str | None, run: str | None) -> str | None:
    for index, section in enumerate(page.sections):
        if section.key == key and (run is None or section.run in (None, run)):
            return _anchor(page, index)
    return None


def _finding(page: Page, finding: Finding) -> dict[str, Any]:
    return {
        "finding": finding,
        "gain": units.show(finding.gain, "share"),
        "evidence": _link(page, finding.section, finding.run),
        "timeline": finding.window_ns and _link(page, "timeline", finding.run),
    }


def _inline(scripts: Sequence[Path], extension: str) -> Markup:
    files = (script.with_suffix(f".{extension}") for script in dict.fromkeys(scripts))
    return Markup("\n".join(file.read_text(encoding="utf-8") for file in files if file.exists()))


def _plotly() -> str:
    spec = importlib.util.find_spec("plotly")
    assert spec is not None
    assert spec.origin is not None
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
