"""Console logs, in which a launcher has labelled and interleaved the lines of its processes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from stallmap.io.text import split_lines
from stallmap.model.errors import InputError

COLOUR = r"\x1b\[[0-9;?]*[A-Za-z]"
_COLOUR = re.compile(COLOUR)
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_STAMP = rf"""
    \[?(?: \d{{4}}[-/]\d\d[-/]\d\d[T\ ]{_CLOCK}(?:Z|[-+]\d\d:?\d\d)?  # kubectl, docker
         | (?:[A-Z][a-z]{{2}}\ +){{1,2}}\d\d?\ {_CLOCK}(?:\ \d{{4}})?   # mpirun --timestamp-output
         | {_CLOCK}
       )\]?(?:\ std(?:out|err)\ [FP])?(?:[ \t]|(?=[\[<])|$)
"""
# Open MPI's tag also follows a line that was left unfinished. Only some versions put a space after
# it, as with torchrun, so the space stays: taking it from some lines would shift their columns.
_TAG = r"(?:\[[\w.@,:-]{1,200}\]){1,2}<std(?:out|err|diag)>:"
_LABEL = rf"""
      \ *{_TAG} | <std(?:out|err|diag)>:
    | \[[a-z_]+\d+\]:                                    # torchrun
    | \[(?:\d+|pod/[\w./-]+)\](?:\ |$)                   # MPICH's -l, kubectl --prefix
    | \([^()\n]{{0,80}}pid=\d+[^()\n]{{0,80}}\)(?:\ |$)  # Ray, SkyPilot
    | [a-z][\w.-]{{0,80}}[-_]\d+\ +\|(?:\ |$)            # docker compose
    | (?:[a-z][\w.-]{{0,80}}\ (?=\d))?\ {{0,6}}\d+:(?:\ |$)   # srun --label, PALS
    | (?:[a-z]|[A-Z.-]{{0,40}}\d)[\w.-]{{0,80}}:(?:\ |$)      # pdsh, DeepSpeed
"""
_PREFIX = re.compile(rf"^(?:{_STAMP}|{_LABEL}){{1,4}}", re.VERBOSE | re.MULTILINE)
_STAMPS = re.compile(_STAMP, re.VERBOSE)
_TAGS = re.compile(_TAG)


@dataclass(frozen=True)
class Stream:
    """What one process printed, without labels."""

    lines: list[str]
    numbers: Sequence[int]
    """Where each line is in the file, from 1."""

    def in_file(self, line: int) -> int:
        """The file's number for the stream's line of that number."""
        return self.numbers[min(line, len(self.numbers)) - 1]

    @contextmanager
    def renumbering(self) -> Iterator[None]:
        """Makes an error about a line of the stream name the file's line."""
        try:
            yield
        except InputError as error:
            line = error.line and self.in_file(error.line)
            raise InputError(error.path, error.cause, line) from None


def without_launcher(text: str) -> str:
    """The log in its own order, without colour codes, time stamps and labels."""
    bare = _PREFIX.sub("", _plain(text))
    return _TAGS.sub("", bare) if "]<std" in bare else bare


def streams(text: str) -> list[Stream]:
    """The lines under each label, by first appearance. Lines without one are a stream too."""
    text = _plain(text)
    lines = split_lines(text)
    if not _PREFIX.search(text):
        return [Stream(lines, range(1, len(lines) + 1))]
    found: dict[str, tuple[list[str], list[int]]] = {}
    unfinished: set[str] = set()
    for number, line in enumerate(lines, 1):
        for label, piece, ends in _pieces(line):
            said, numbers = found.setdefault(label, ([], []))
            if label in unfinished:
                said[-1] += piece
            else:
                said.append(piece)
                numbers.append(number)
            (unfinished.discard if ends else unfinished.add)(label)
    return [Stream(said, numbers) for said, numbers in found.values()]


def _plain(text: str) -> str:
    # Output that was copied from a notebook or a web page has no-break spaces.
    return _COLOUR.sub("", text).replace("\xa0", " ")


def _pieces(line: str) -> Iterator[tuple[str, str, bool]]:
    """Each label in a line, the text after it, and whether that text ends the line."""
    prefix = _PREFIX.match(line)
    start = prefix.end() if prefix else 0
    label, rest = _STAMPS.sub("", line[:start]), line[start:]
    tags = _TAGS.findall(rest) if "]<std" in rest else []
    *cut, last = _TAGS.split(rest) if tags else [rest]
    labels = [name.strip() for name in (label, *tags)]
    yield from ((name, piece, False) for name, piece in zip(labels, cut, strict=False))
    yield labels[-1], last, True
