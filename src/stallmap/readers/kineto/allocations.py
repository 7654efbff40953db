"""Pack the events of `profile_memory=True` into records. Workers run this."""

import struct

import msgspec
from msgspec import Raw, Struct, field

from stallmap.readers.kineto.schema import NONE, Id

NAME = Raw(b'"[memory]"')
FIELDS = ("time_ns", "device", "change", "memory_allocated", "memory_reserved", "memory_address")
"""Each is 64 bits. `NONE` is the host as a device, and unknown as a total."""
_HOST = 0
_PACK = struct.Struct("q" * len(FIELDS)).pack


class _Allocation(Struct, gc=False):
    change: Id = field(name="Bytes")
    device_type: Id = field(name="Device Type", default=_HOST)
    device: Id = field(name="Device Id", default=0)
    allocated: Id = field(name="Total Allocated", default=NONE)
    reserved: Id = field(name="Total Reserved", default=NONE)
    address: Id = field(name="Addr", default=NONE)


_DECODE = msgspec.json.Decoder(_Allocation, strict=False).decode


def packed(time_ns: int, args: Raw) -> bytes | None:
    try:
        event = _DECODE(args)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    if event.device_type == _HOST:  # It has no caching allocator, and states a reserve of zero.
        return _PACK(time_ns, NONE, event.change, event.allocated, NONE, event.address)
    device = event.device if 0 <= event.device < 2**31 else 0
    return _PACK(time_ns, device, event.change, event.allocated, event.reserved, event.address)
