"""A long trace from a real one, by repeating its events with later times and fresh ids."""

import gzip
import re
from pathlib import Path

_NUMBER = re.compile(
    rb'("ts": |"External id": |"correlation": |"Sequence number": |"ProfilerStep#'
    rb'|"ph": "[sf]", "id": )(\d+)'
)
_STEP = re.compile(rb'"ProfilerStep#\d+".*?"ts": (\d+), "dur": (\d+)', re.DOTALL)


def write_repeated(original: Path, path: Path, target_bytes: int) -> None:
    """The text keeps the profiler's own layout. Its times must be whole microseconds."""
    text = gzip.decompress(original.read_bytes())
    first, last = text.index(b"[", text.index(b'"traceEvents"')) + 1, text.rindex(b"}", 0, -2) + 1
    parts = _NUMBER.split(text[first:last])
    keys, values = parts[1::3], list(map(int, parts[2::3]))
    steps = [(int(start), int(start) + int(length)) for start, length in _STEP.findall(text)]
    strides = dict.fromkeys(keys, 10**7)
    strides |= {b'"ts": ': max(steps)[1] - min(steps)[0] + 1, b'"ProfilerStep#': len(steps)}
    with path.open("wb") as file:
        file.write(text[:first])
        for copy in range(round(target_bytes / len(text))):
            moved = zip(keys, values, strict=True)
            parts[2::3] = [b"%d" % (value and value + copy * strides[key]) for key, value in moved]
            file.write(b"," * bool(copy) + b"".join(parts))
        file.write(text[last:])
