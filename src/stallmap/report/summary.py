"""What a report says, before it is rendered: the verdict, findings and sections."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from stallmap.model import units
from stallmap.model.finding import Finding
from stallmap.model.notice import Notice
from stallmap.model.reading import SkippedFile, SourceSummary
from stallmap.report.blocks import Section


@dataclass(frozen=True, kw_only=True)
class Page:
    """The content of one HTML file."""

    title: str
    verdict: str
    sections: Sequence[Section]
    findings: Sequence[Finding] = ()
    notices: Sequence[Notice] = ()
    sources: Sequence[SourceSummary] = ()
    skipped: Sequence[SkippedFile] = ()

    @property
    def has_several_runs(self) -> bool:
        runs = {section.run for section in self.sections} | {f.run for f in self.findings}
        return len(runs - {None}) > 1


def ranks_named(finding: Finding) -> list[int]:
    """Those at fault, and then any other that its words single out."""
    words = " ".join([finding.title, *finding.evidence])
    said = re.findall(r"\b[Rr]ank (\d{1,9})\b(?![.,]\d| [nµm]s\b)", words)
    return list(dict.fromkeys([*finding.ranks, *map(int, said)]))


def verdict(findings: Sequence[Finding], notices: Sequence[Notice]) -> str:
    """The report in a sentence or two."""
    if not findings:
        if blind := next((own for own in notices if own.hides_all), None):
            return f"No cause can be named: {blind.text}"
        limits = " Check the warnings: they limit what could be judged."
        return "Nothing stands out." + limits * bool(notices)
    top = findings[0]
    if top.gain is None:
        return f"{top.title}."
    amount = f"{'at most' if top.basis == 'bound' else 'about'} {units.share(top.gain)}"
    spread = f" ({likely})" if (likely := top.describe_range()) else ""
    return f"{top.title}. Fixing it would save {amount}{spread}."
