"""What a rank's cores allow, for the advice and for `try` alike."""

import math

from stallmap.model.tables.settings import Settings

HEADROOM = 1.25
"""Workers that only just keep up leave training waiting for each slow batch."""


def loader_workers(settings: Settings, waiting: float, on_device: bool) -> tuple[int, int | None]:
    """How many would end a wait of this share of the step, and how many the free cores allow."""
    work = settings.get("loader_num_workers", 0) or waiting
    wanted = math.ceil(HEADROOM * work / max(1 - waiting, 1 / 64))
    if not settings.get("allowed_cores"):
        return wanted, None
    busy = 1 if on_device else settings.get("intra_op_threads", 1)
    return wanted, max(cores_of_a_rank(settings) - busy, 0)


def cores_of_a_rank(settings: Settings) -> int:
    return max(int(settings.get("allowed_cores", 1) / (settings.get("local_world_size") or 1)), 1)
