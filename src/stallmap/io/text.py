"""From bytes to lines of text, whichever encoding and line ends a file was saved with."""

import math
import re

import charset_normalizer

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]


def decode(data: bytes | bytearray) -> str:
    """Text with `\\n` line ends. Logs are no prose, so none is refused as too disorderly."""
    found = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    ).best()
    text = data.decode(errors="replace") if found is None else str(found)
    return re.sub(r"\r+\n?", "\n", text) if "\r" in text else text


def printable_path(path: str) -> str:
    """A file's name is bytes, and those that are not UTF-8 could be in no table or report."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, this numbers lines as an editor does."""
    lines = text.split("\n")
    return lines if lines[-1] else lines[:-1]
