"""The main job: findings and a report."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from stallmap.api.diagnosis import diagnose
from stallmap.api.loading import Data, as_profile
from stallmap.api.result import Result
from stallmap.model.profile import Profile
from stallmap.model.topic import named_parts, parts
from stallmap.report.blocks import Section
from stallmap.timeline import breakdown


class Report(Result):
    """Findings and their evidence, from every topic that the input allows."""

    _KEYS = ("verdict", "warnings")

    def __init__(self, profile: Profile) -> None:
        notices = (notice for notices in parts("notices", profile) for notice in notices(profile))
        super().__init__(profile, findings=diagnose(profile), notices=notices)
        self.profile = profile

    @property
    def verdict(self) -> str:
        return self._headline()

    @property
    def devices(self) -> pl.DataFrame:
        """Each device's busy, idle, compute and communication time over the whole recording."""
        return breakdown.devices(self.profile)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "runs": list(self.profile.runs),
            "sources": [vars(source) for source in self.profile.sources],
            "skipped_files": [vars(file) for file in self.profile.skipped],
            "devices": self.devices.to_dicts(),
            "findings": [asdict(finding) for finding in self.findings],
            **{key: fill(self.profile) for key, fill in named_parts("report_keys").items()},
        }

    def _sections(self) -> list[Section]:
        profile = self.profile
        return [section for sections in parts("sections", profile) for section in sections(profile)]

    def _headline(self) -> str:
        if not self.profile.row_counts().keys() - {"facts"}:
            return "Nothing was captured."
        where = self.findings[0].run if self.findings and len(self.profile.runs) > 1 else None
        return f"{where}: {super()._headline()}" if where else super()._headline()


def build_report(data: Data) -> Report:
    """Diagnose the inputs. Nothing is written until `Report.write_html` is called."""
    return Report(as_profile(data))


def demo_path() -> Path:
    """The folder of recordings that ships in the package."""
    return Path(__file__).parent.parent / "demo_data"
