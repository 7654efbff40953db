"""What every command's result has: findings, warnings, sections, JSON and a page."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any, ClassVar

from stallmap.api.loading import PathLike
from stallmap.api.outputs import refuse_inputs
from stallmap.io.atomic import write_text
from stallmap.model.finding import Finding
from stallmap.model.notice import Notice
from stallmap.model.profile import Profile
from stallmap.model.units import listed
from stallmap.report.blocks import Section
from stallmap.report.summary import Page, verdict

JSON_SCHEMA = 1


class Result(ABC):
    """It displays itself in a notebook."""

    _KEYS: ClassVar[tuple[str, ...]] = ()
    """The attributes that its JSON holds."""
    _SUBJECT: ClassVar[str] = ""
    """Heads a page without findings, where their absence is no verdict on the run."""

    def __init__(
        self, *inputs: Profile, findings: Iterable[Finding] = (), notices: Iterable[Notice] = ()
    ) -> None:
        self._inputs = inputs
        self.findings = list(findings)
        read = (notice for profile in inputs for notice in profile.notices)
        self.notices = list(dict.fromkeys([*read, *notices]))

    @property
    def warnings(self) -> list[str]:
        return list(map(str, self.notices))

    @cached_property
    def sections(self) -> list[Section]:
        """The evidence. Each displays itself in a notebook, as do its charts."""
        return self._sections()

    @cached_property
    def page(self) -> Page:
        return Page(
            title=self._title(),
            verdict=self._headline(),
            sections=self.sections,
            findings=self.findings,
            notices=self.notices,
            sources=[source for profile in self._inputs for source in profile.sources],
            skipped=[file for profile in self._inputs for file in profile.skipped],
        )

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        return {"schema": JSON_SCHEMA} | {key: getattr(self, key) for key in self._KEYS}

    def printed(self) -> list[Section]:
        """The sections as the command prints them."""
        return self.sections

    def write_html(self, path: PathLike) -> None:
        from stallmap.report.html import render_html

        for profile in self._inputs:
            refuse_inputs(profile, path)
        write_text(path, render_html(self.page))

    @abstractmethod
    def _sections(self) -> list[Section]: ...

    def _title(self) -> str:
        names = [listed(profile.runs, 3) for profile in self._inputs]
        if len(set(names)) < len(names):
            names = [listed((own.path for own in profile.sources), 1) for profile in self._inputs]
        return " → ".join(names)

    def _headline(self) -> str:
        said = verdict(self.findings, self.notices)
        return said if self.findings else self._SUBJECT or said

    def _repr_html_(self) -> str:
        from stallmap.report.html import notebook_frame

        return notebook_frame(self.page)
