"""Input pipelines: trees of operators, joined by bounded queues."""

from stallmap.model.profile import Profile
from stallmap.topics.queues.analysis.bottleneck import Verdict, locate
from stallmap.topics.queues.analysis.pipeline import Pipeline, Stage, pipelines

__all__ = ["Pipeline", "Stage", "Verdict", "locate", "pipelines", "verdicts"]


def verdicts(profile: Profile) -> dict[Pipeline, Verdict | None]:
    return {pipeline: locate(pipeline) for pipeline in profile.memo(pipelines)}
