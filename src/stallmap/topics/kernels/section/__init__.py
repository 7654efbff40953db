"""The sections on operators and on the GPU."""

from stallmap.model.profile import Profile
from stallmap.report.blocks import Section
from stallmap.topics.kernels.section import gpu, ops


def sections(profile: Profile) -> list[Section]:
    return [*ops.sections(profile), *gpu.sections(profile)]
