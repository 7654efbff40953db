"""Write profiles, with field numbers that do not come from the reader's schema."""

import struct

import stallmap


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def fields(*pairs):
    parts = []
    for number, value in pairs:
        if isinstance(value, float):
            parts.append(varint(number << 3 | 1) + struct.pack("<d", value))
        elif isinstance(value, int):
            parts.append(varint(number << 3) + varint(value))
        else:
            value = value.encode() if isinstance(value, str) else value
            parts.append(varint(number << 3 | 2) + varint(len(value)) + value)
    return b"".join(parts)


def plane(name, lines=None, shared=None, **facts):
    """A line is a list of `(name, start, duration, stats)` in µs. `shared` has stats by name."""
    keys, kinds = {}, {name: number for number, name in enumerate(shared or {}, 1)}

    def stats(number, values):
        for key, value in values.items():
            kind = {float: 2, int: 4, str: 5, bytes: 6}[type(value)]
            kind = 3 if kind == 4 and value >= 2**63 else kind
            yield number, fields((1, keys.setdefault(key, len(keys) + 1)), (kind, value))

    def event(name, start, duration, own=None):
        kind = kinds.setdefault(name, len(kinds) + 1)
        times = (2, round(start * 1e6)), (3, round(duration * 1e6))
        return 4, fields((1, kind), *times, *stats(4, own or {}))

    parts = [(2, name), *stats(6, facts)]
    for number, (title, events) in enumerate((lines or {}).items()):
        parts.append((3, fields((1, number), (2, title), *(event(*own) for own in events))))
    for kind, number in kinds.items():
        content = fields((2, kind), *stats(5, (shared or {}).get(kind, {})))
        parts.append((4, fields((1, number), (2, content))))
    parts += [(5, fields((1, n), (2, fields((2, key))))) for key, n in keys.items()]
    return fields((1, fields(*parts)))


def instruction(number, name, opcode, dims, *operands, more=()):
    """In fp32."""
    shape = fields((2, 11), *((3, side) for side in dims))
    return 2, fields(
        (1, name), (2, opcode), (3, shape), (35, number), *((36, o) for o in operands), *more
    )


def program(number, *instructions):
    module = fields((3, fields((5, 1), *instructions)))
    return plane(
        "/host:metadata", shared={f"jit_step({number})": {"Hlo Proto": fields((1, module))}}
    )


def load(folder, *planes, **options):
    (folder / "host.xplane.pb").write_bytes(b"".join(planes))
    return stallmap.load(folder / "host.xplane.pb", cache=False, **options)
