"""The `*.xplane.pb` files of JAX, TensorFlow and PyTorch/XLA. Each is the profile of one host."""

import re

from stallmap.io.source import Source
from stallmap.model.reading import Reading
from stallmap.readers.base import Context

# There is no signature. A file begins with a plane: its length, perhaps its id, and its name. A
# number is longer than ten bytes only where a conversion to text has replaced them.
_NUMBER = rb"[\x80-\xff]{0,27}[\x00-\x7f]"
_FIRST_PLANE = re.compile(
    rb"\n%b(?:\x08%b)?\x12[\x01-\x7f](?:/host:|/device:|Task Environment|Host Threads|#Chip)"
    % (_NUMBER, _NUMBER)
)


def sniff(source: Source) -> bool:
    return bool(_FIRST_PLANE.match(source.head_bytes))


def read(source: Source, context: Context) -> list[Reading]:
    from stallmap.readers.xplane.convert import convert  # protobuf is slow to import

    return [convert(source, context)]


def combine(readings: list[Reading]) -> list[Reading]:
    from stallmap.readers.xplane.hosts import as_ranks

    return as_ranks(readings)
