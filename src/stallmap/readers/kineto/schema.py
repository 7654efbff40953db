"""The fields of an event that are read. The decoder skips all others without building them."""

from enum import Enum
from functools import cache
from typing import Annotated, Any, Generic, TypeVar, Union

import msgspec
from msgspec import Meta, Raw, Struct, field

NONE = -1
Id = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Stamp = TypeVar("Stamp")
MOST_US = 4 * 10**15
"""A start and a duration of this size still add up within 64 bits of nanoseconds."""


class Clock(Enum):
    """How starts are decoded: in the fastest way that keeps their nanoseconds."""

    DOUBLE = float
    """For times that count from `baseTimeNanoseconds`, or from the start of the recording."""
    WHOLE = int
    """For whole microseconds since 1970."""
    TEXT = Raw


class Args(Struct, frozen=True, gc=False):
    external_id: Id = field(name="External id", default=0)
    correlation: Id = NONE
    stream: int | str | None = None
    device: int | str | None = None
    bytes: Id = NONE
    old_external_id: Id = field(name="external id", default=0)
    # XLA writes every argument as text.
    correlation_id: int | str | None = None
    step_num: int | str | None = None
    memcpy_details: str | None = None
    # Shapes are on most operators, and are decoded only where they are needed.
    dims: Raw = field(name="Input Dims", default=Raw())
    types: Raw = field(name="Input type", default=Raw())
    strides: Raw = field(name="Input Strides", default=Raw())
    values: Raw = field(name="Concrete Inputs", default=Raw())
    flops: Raw = field(name="kernel_flop", default=Raw())
    gigabytes: Raw = field(name="kernel_num_gb", default=Raw())
    sequence_number: Id = field(name="Sequence number", default=NONE)
    blocks_per_sm: Annotated[float, Meta(ge=0, le=1e18)] = field(name="blocks per SM", default=1.0)
    collective: str | None = field(name="Collective name", default=None)
    elements_in: int | None = field(name="In msg nelems", default=None)
    elements_out: int | None = field(name="Out msg nelems", default=None)
    dtype: str | None = None
    group_size: int | None = field(name="Group size", default=None)
    group_name: str | int | None = field(name="Process Group Name", default=None)
    group_label: str | None = field(name="Process Group Description", default=None)
    group_ranks: str | list[int] | None = field(name="Process Group Ranks", default=None)
    source_rank: int | None = field(name="Src Rank", default=None)
    target_rank: int | None = field(name="Dst Rank", default=None)


class Event(Struct, tag_field="ph", gc=False):
    """An event whose phase is all that matters, such as the end of an arrow."""


class Complete(Event, Generic[Stamp], tag="X", gc=False):
    ts: Stamp
    dur: float
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    args: Args = Args()


class Begin(Complete[Stamp], tag="B", gc=False):
    dur: float = 0


class End(Complete[Stamp], tag="E", gc=False):
    dur: float = 0


class Instant(Event, tag="i", gc=False):
    """Only memory events are decoded further, so the others can hold anything."""

    name: Raw = Raw()
    pid: Raw = Raw()
    ts: Raw = Raw()
    args: Raw = Raw()


class Title(Struct, frozen=True, gc=False):
    name: str | int = ""


class Metadata(Event, tag="M", gc=False):
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    args: Title = Title()


OTHER_PHASES = "sftICbenNODPRSTFpvVc?"
"""The last stands for any phase that is not in the format's specification."""
PHASES = "XBEMi" + OTHER_PHASES
_OTHERS = [msgspec.defstruct(phase, [], bases=(Event,), tag=phase) for phase in OTHER_PHASES]


@cache
def decoder(clock: Clock) -> msgspec.json.Decoder[list[Any]]:
    """For an array of events."""
    stamp: Any = Id if clock is Clock.WHOLE else clock.value
    members: Any = (Complete[stamp], Begin[stamp], End[stamp], Instant, Metadata, *_OTHERS)
    return msgspec.json.Decoder(list[Union[members]])  # noqa: UP007
