"""The reasons why kernels take longer than they must, in order of blame."""

from stallmap.topics.efficiency.analysis.causes.base import Cause
from stallmap.topics.efficiency.analysis.causes.extra_work import Copies, Recomputation
from stallmap.topics.efficiency.analysis.causes.fusing import Attention, Fusion
from stallmap.topics.efficiency.analysis.causes.idle_units import Alignment, SmallGrid
from stallmap.topics.efficiency.analysis.causes.precision import Precision

CAUSES: tuple[type[Cause], ...] = (
    Precision,
    Recomputation,
    Attention,
    Alignment,
    Copies,
    Fusion,
    SmallGrid,
)
