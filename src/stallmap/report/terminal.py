"""Findings and sections in a terminal."""

import os
import re
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich import table as rich_table
from rich.console import Console
from rich.text import Text as RichText

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.model.notice import Notice
from stallmap.report.blocks import Section, Stats, Table, Text
from stallmap.report.summary import Page
from stallmap.report.warnings import grouped

# Control codes, and the marks that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_TONES = {"plain": "", "note": "dim", "warning": "yellow", "code": "green"}
_PIPE_WIDTH = 160


def plain(text: str, style: str = "") -> RichText:
    """Text that neither Rich nor the terminal interprets."""
    return RichText(_CONTROL.sub(lambda code: ascii(code[0])[1:-1], text), style=style)


def console(*, errors: bool = False) -> Console:
    stream = sys.stderr if errors else sys.stdout
    width = None if stream.isatty() else _PIPE_WIDTH
    return Console(file=stream, width=width, markup=False, emoji=False, highlight=False)


def print_line(text: str, style: str = "", *, errors: bool = False) -> None:
    console(errors=errors).print(plain(text, style), soft_wrap=True)


def print_warnings(notices: Sequence[Notice], most: int = 8) -> None:
    warnings = grouped(notices)
    for warning in warnings[:most]:
        print_line(f"warning: {warning}", "yellow", errors=True)
    if len(warnings) > most:
        more = units.counted(len(warnings) - most, "more warning")
        print_line(f"{more}; `stallmap report --json` lists them all", "yellow", errors=True)


def print_summary(page: Page) -> None:
    """The verdict and findings first, then each section's headline figures."""
    out = console()
    out.print(plain(f"stallmap: {page.title}", "dim"))
    out.print(plain(page.verdict + ("\n" if page.findings else ""), "bold"))
    print_findings(page.findings, name_runs=page.has_several_runs)
    print_sections(page.sections, summary=True, name_runs=page.has_several_runs)
    lost = sum(source.skipped_records for source in page.sources)
    files = units.counted(len(page.sources), "file")
    out.print(plain(f"\nRead {files}; skipped {units.counted(lost, 'record')}.", "dim"))
    if others := [os.path.basename(file.path) for file in page.skipped if not file.failed]:
        out.print(plain(f"Skipped, as not profiles: {units.listed(dict.fromkeys(others))}", "dim"))


def print_findings(
    findings: Sequence[Finding], *, name_runs: bool = False, in_full: int = 3, most: int = 10
) -> None:
    """The first few with evidence and advice, and the rest a line each."""
    out = console()
    for place, finding in enumerate(findings[:most], 1):
        gain = "" if finding.gain is None else f"gain {finding.describe_gain()}"
        tags = [finding.kind, gain, finding.run if name_runs else ""]
        out.print(
            plain(f"{place}. {finding.title}", "bold")
            + plain(f"  [{', '.join(filter(None, tags))}]", "cyan")
        )
        if place <= in_full:
            for line in finding.evidence[:3]:
                _print_indented(out, plain(line))
            if finding.caveat:
                _print_indented(out, plain(finding.caveat, "dim"))
            _print_indented(out, plain(f"Fix: {finding.advice}", "green"))
    if len(findings) > most:
        out.print(plain(f"… and {units.counted(len(findings) - most, 'more finding')}", "dim"))


def _print_indented(out: Console, text: RichText) -> None:
    for line in text.wrap(out, max(20, out.width - 3)):
        line.rstrip()
        out.print(plain("   ") + line)


def print_sections(
    sections: Iterable[Section], *, summary: bool = False, name_runs: bool = False
) -> None:
    """Text, figures and tables. A summary leaves out notes and most tables."""
    out = console()
    for section in sections:
        parts: list[RichText | rich_table.Table] = []
        for block in section.blocks:
            if isinstance(block, Text) and not (summary and block.tone == "note"):
                parts.append(plain(block.text, _TONES[block.tone]))
            elif isinstance(block, Stats):
                parts.append(_stats(block))
            elif isinstance(block, Table) and block.terminal_rows != 0 and block.frame.height:
                parts += _table(block, out.width) if block.in_summary or not summary else []
        if parts:
            run = f": {section.run}" if name_runs and section.run else ""
            out.print(plain(f"\n{section.title}{run}", "bold underline"))
            for part in parts:
                out.print(part)


def print_table(table: Table) -> None:
    out = console()
    for part in _table(table, out.width):
        out.print(part)


def _stats(stats: Stats) -> rich_table.Table:
    grid = rich_table.Table.grid(padding=(0, 2))
    for stat in stats.items:
        grid.add_row(plain(stat.label), plain(stat.value, "bold"), plain(stat.detail, "dim"))
    return grid


def _table(table: Table, width: int) -> list[RichText | rich_table.Table]:
    rows = table.frame if table.terminal_rows is None else table.frame.head(table.terminal_rows)
    grid = rich_table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    cells = []
    for column in table.columns:
        text = column.unit == "text"
        shown = [
            units.shorten(units.show(v, column.unit), width // 2)
            for v in rows[column.key].to_list()
        ]
        # A figure that is cut short is a wrong figure, so only text gives way.
        least = None if text else max(map(len, [*shown, *column.label.split()]), default=0)
        grid.add_column(
            plain(column.label),
            justify="left" if text else "right",
            overflow="fold",
            min_width=least,
        )
        cells.append([plain(cell) for cell in shown])
    for row in zip(*cells, strict=True):
        grid.add_row(*row)
    cut = table.frame.height - rows.height
    note = " ".join(
        filter(None, [f"… and {units.counted(cut, 'more row')}." if cut else "", table.note])
    )
    return [
        *([plain(f"\n{table.title}", "bold")] if table.title else []),
        grid,
        *([plain(note, "dim")] if note else []),
    ]
