"""Trace-event JSON as PyTorch's profiler (Kineto), JAX and TensorFlow write it.

Worker processes import this package to decode events, so it imports nothing heavy at the top.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stallmap.io.source import Source
    from stallmap.model.reading import Reading
    from stallmap.readers.base import Context

# Metadata can push `traceEvents` beyond the head, so the keys that precede it count too.
_ROOT_KEY = re.compile(r'"(?:traceEvents|deviceProperties)"\s*:\s*\[|"distributedInfo"\s*:\s*\{')
_FIRST_KEY = re.compile(r'\s*\{\s*"(?:schemaVersion"\s*:\s*1\s*,\s*"\w+|baseTimeNanoseconds)"')
_BARE_ARRAY = re.compile(r"\s*\[\s*\{")
_PHASE = re.compile(r'"ph"\s*:\s*"[A-Za-z]"')
_OWN_EXPORT = re.compile(r'\s*\{\s*"stallmap"\s*:\s*\{\s*"version"')
_OBJECT = re.compile(r'\s*\{\s*"')


def sniff(source: Source) -> bool:
    from stallmap.io.source import HEAD_BYTES

    head = source.head
    if _BARE_ARRAY.match(head):
        return bool(_PHASE.search(head))
    if not _OBJECT.match(head):
        return False
    crowded = len(source.head_bytes) >= HEAD_BYTES
    return bool(_ROOT_KEY.search(head) or (crowded and _FIRST_KEY.match(head)))


def read(source: Source, context: Context) -> list[Reading]:
    from stallmap.readers.kineto.convert import convert
    from stallmap.readers.kineto.scan import scan

    if _OWN_EXPORT.match(source.head):  # its ranks would be read as one
        raise source.error("it is stallmap's merged export for Perfetto; pass the original files")
    return convert(source, scan(source, context), context.options)
