"""What a brief run leaves: the times that its ranks hand in, or the cause of its failure."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from stallmap.model import units
from stallmap.record.probe.trial.order import Order

_ERROR = re.compile(r"^(?:\[\w+\]: ?)?([\w.]*(?:Error|Exception)\b.*)", re.MULTILINE)
_LAUNCHERS_ERRORS = ("ChildFailedError", "CalledProcessError", "ProcessRaisedException")
_NO_MEMORY = re.compile(r"out of memory|MemoryError|can't allocate memory|SIGKILL|signal: Killed")
_LOG_TAIL = 1 << 18


class Times(msgspec.Struct):
    """What a rank hands in. Its clock stands still while other runs have their turns."""

    rank: int
    world_size: int
    ends_ns: list[int]
    losses: list[float]
    pid: int = 0


@dataclass(frozen=True)
class Failure:
    kind: Literal["crashed", "out_of_memory", "timed_out"]
    cause: str


@dataclass(frozen=True)
class Run:
    ranks: list[Times]
    wall_s: float
    """Without the turns of other runs."""
    failure: Failure | None
    room: int = 1
    """How many such runs could take turns."""


def handed_in(order: Order) -> list[Times]:
    # Python's JSON has NaN, which a loss can be.
    files = Path(order.folder).glob("*.json")
    every = (msgspec.convert(json.loads(file.read_bytes()), Times) for file in files)
    longest = {own.rank: own for own in sorted(every, key=lambda own: len(own.ends_ns))}
    return [longest[rank] for rank in sorted(longest)]


def have_made(order: Order) -> bool:
    """A process that has fewer steps has ended by itself, and the command's code says how."""
    whole = [own for own in handed_in(order) if len(own.ends_ns) == order.warmup + order.steps]
    return bool(whole) and len(whole) >= whole[0].world_size


def crash(exit_code: int, log: Path) -> Failure:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_TAIL))
        text = file.read().decode(errors="replace")
    errors = [own for own in _ERROR.findall(text) if not any(n in own for n in _LAUNCHERS_ERRORS)]
    # The other ranks fail after the first, for lack of it.
    own = [error for error in errors if "Connection" not in error] or errors
    ended = f"it ended with {f'signal {-exit_code}' if exit_code < 0 else f'code {exit_code}'}"
    last = own[-1] if own else ": ".join([ended, *text.strip().splitlines()[-1:]])
    no_memory = exit_code == -9 or _NO_MEMORY.search(last if own else text)
    return Failure("out_of_memory" if no_memory else "crashed", units.shorten(last.strip(), 300))
