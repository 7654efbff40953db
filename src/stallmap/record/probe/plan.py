"""What to capture, and the journal in which a training process says how far it got."""

from __future__ import annotations

import itertools
import json
import os
import re
import sys
from contextlib import suppress
from typing import NamedTuple

PLAN_VARIABLE = "STALLMAP_RECORD"
TRIAL_VARIABLE = "STALLMAP_TRY"
TRACE_SUFFIX = ".trace.json.gz"
PROBE_SUFFIX = ".probe.jsonl"
_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class Plan(NamedTuple):
    folder: str
    journals: str
    """A scratch folder with a file for each training process."""
    warmup: int
    steps: int
    stacks: bool
    shapes: bool
    memory: bool
    stall_s: float | None
    labels: dict[str, str]
    """The names in model/recording_format.py, which the probe cannot import."""

    def note(self, event: str, **details: object) -> None:
        """Append to this process's journal at once, so that the entry survives any death."""
        with suppress(OSError):
            path = os.path.join(self.journals, f"{os.getpid()}.{os.uname().nodename}")
            append_lines(path, {"event": event, **details})

    def note_fault(self, part: str, error: BaseException) -> None:
        """One part of the probe has stepped aside."""
        with suppress(Exception):
            self.note("fault", part=part, cause=cause_of(error))

    def scratch(self, name: str, pid: int | None = None) -> str:
        """A file of this process, or of `pid`, that goes when the recording ends."""
        return os.path.join(self.journals, f".{pid or os.getpid()}.{os.uname().nodename}.{name}")

    def claim(self, stem: str, suffix: str) -> str:
        """A new file. A rank can come twice, when a job restarts or trains several models."""
        for attempt in itertools.count(1):
            again = "" if attempt == 1 else f".try{attempt}"
            path = os.path.join(self.folder, stem + again + suffix)
            with suppress(FileExistsError), open(path, "x"):
                break
        return path

    def publish(self, name: str, content: bytes) -> None:
        """Put a file in the recording, whole or not at all."""
        with open(self.scratch(name), "wb") as file:
            file.write(content)
        os.replace(file.name, os.path.join(self.folder, name))


def append_lines(path: str, *entries: object) -> None:
    with open(path, "a", encoding="utf-8") as file:
        file.write("".join(json.dumps(entry) + "\n" for entry in entries))


def release_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def cause_of(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error) or repr(error)


def current_rank() -> tuple[int, int]:
    """The rank and the world size, by PyTorch if it knows them."""
    if is_distributed():
        distributed = sys.modules["torch.distributed"]
        return distributed.get_rank(), distributed.get_world_size()
    return launcher_rank()


def is_distributed() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


def launcher_rank() -> tuple[int, int]:
    """The rank and world size that a launcher gave this process, or those of a lone one."""
    for names in _RANK_VARIABLES:
        rank, size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and size.isdecimal():
            return int(rank), int(size)
    return 0, 1
