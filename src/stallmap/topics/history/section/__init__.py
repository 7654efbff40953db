"""The whole run, and the health of its GPUs."""

from stallmap.api.runs import section_per_run
from stallmap.model.profile import Profile
from stallmap.report.blocks import Section
from stallmap.topics.history.analysis import gpu_health, history
from stallmap.topics.history.section import gpus, whole_run

_LEAST_RECORDED = 20
"""With fewer steps beside the profiled ones, the trace shows all there is."""


def sections(profile: Profile) -> list[Section]:
    return [
        *section_per_run(profile, _has_history, whole_run.section),
        *section_per_run(profile, lambda run: bool(run.memo(gpu_health)), gpus.section),
    ]


def _has_history(run: Profile) -> bool:
    steps = run.memo(history)
    return steps is not None and not (
        run.ranks and steps.is_recording and steps.rows.height < _LEAST_RECORDED
    )
