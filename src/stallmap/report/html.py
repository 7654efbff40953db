"""A page as one HTML file that needs no network."""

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
from stallmap.report import cells, figures
from stallmap.report.blocks import Chart, Heatmap, Section, Table, Widget
from stallmap.report.chart_library import chart_library
from stallmap.report.inputs import inputs_section
from stallmap.report.jsonout import to_json
from stallmap.report.outline import Outline, Placed
from stallmap.report.palette import Palette
from stallmap.report.summary import Page, ranks_named
from stallmap.report.warnings import grouped

_ASSETS = Path(__file__).parent / "assets"
_MOST_FINDINGS = 40
_MOST_LISTED = 200


def render_html(page: Page, *, light: bool = False) -> str:
    """A `Page` without a title is only its sections. A `light` one draws charts without Plotly."""
    findings = page.findings[:_MOST_FINDINGS]
    outline = Outline([*page.sections, *inputs_section(page)], findings)
    drawn = _Drawings()
    sections = [
        {
            "anchor": part.anchor,
            "section": part.section,
            "leading": list(map(drawn.view, part.leading)),
            "folded": list(map(drawn.view, part.folded)),
        }
        for part in outline.parts
    ]
    tables = cells.within_bounds(drawn.tables)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"counted": units.counted, "listed": units.listed, "prose": _prose}
    environment.globals["tables"] = tables
    content = {"drawings": drawn.items, "tables": tables, "colours": drawn.palette.colours}
    own = ("report.js", "table.js", "sketch.js" if light else "chart.js")
    scripts = [*(_ASSETS / name for name in own), *drawn.scripts]
    return environment.get_template("report.html").render(
        page=page,
        warnings=grouped(page.notices),
        sections=sections,
        findings=[_finding(outline, finding) for finding in findings],
        most_listed=_MOST_LISTED,
        styles=_inline(scripts, "css"),
        scripts=_inline(scripts, "js"),
        plotly=Markup(chart_library() if drawn.has_charts and not light else ""),
        # Without "<", nothing in the data can end its script element or open a comment.
        data=Markup(to_json(content, pretty=False).replace("<", "\\u003c")),
    )


def notebook_frame(content: Page | Sequence[Section]) -> str:
    """A frame, because notebooks differ in which scripts and styles they let an output have.

    Frames cannot share a script, and Plotly is 5 MB, so only a whole report brings it.
    """
    page = content if isinstance(content, Page) else Page(title="", verdict="", sections=content)
    markup = render_html(page, light=page is not content)
    height = 640 if sum(len(section.blocks) for section in page.sections) != 1 else 480
    return (
        f'<iframe srcdoc="{escape(markup)}" sandbox="allow-scripts allow-downloads" '
        f'style="width:100%;height:{height}px;border:0;resize:vertical"></iframe>'
    )


@dataclass
class _Drawings:
    """Collects what the page's script will draw, while blocks become template input."""

    palette: Palette = field(default_factory=Palette)
    items: list[dict[str, Any]] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    scripts: list[Path] = field(default_factory=list)
    has_charts: bool = False

    def view(self, placed: Placed) -> dict[str, Any]:
        block = placed.block
        view: dict[str, Any] = {
            "type": type(block).__name__,
            "block": block,
            "anchor": placed.anchor,
        }
        if isinstance(block, Table):
            self.tables.append(block)
            return view | {"table": len(self.tables) - 1}
        if isinstance(block, Widget):
            self.palette.assign(list(dict.fromkeys(block.colours)))
            self.scripts += [*block.helpers, block.script]
            self.items.append({"widget": block.name, "data": block.data})
            self.has_charts |= "stallmap.plot(" in block.script.read_text(encoding="utf-8")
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
    """Escaped text, with what is between backticks set as code, and flags kept on one line."""
    whole = re.sub(
        r"(?<![\w-])--?[a-z][\w-]*|(?<= )--(?= )", r'<span class="flag">\g<0></span>', escape(text)
    )
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", whole))


def _finding(outline: Outline, finding: Finding) -> dict[str, Any]:
    anchor, row = outline.evidence(finding)
    timeline = outline.part("timeline", finding.run)
    return {
        "finding": finding,
        "gain": units.show(finding.gain, "share"),
        "ranks": ranks_named(finding)[:_MOST_LISTED],
        "evidence": anchor,
        "row": "" if row is None else row,
        "timeline": finding.window_ns and timeline and timeline.anchor,
    }


def _inline(scripts: Sequence[Path], extension: str) -> Markup:
    files = (script.with_suffix(f".{extension}") for script in dict.fromkeys(scripts))
    return Markup("\n".join(file.read_text(encoding="utf-8") for file in files if file.exists()))
