"""The console log, with whatever NCCL and the launcher printed between and inside its lines."""

import re
from collections.abc import Iterable

from stallmap.readers.nccl_tests.results import PLACEMENTS, Device, Result, Sweep

_TYPE = r"u?int\d*|half|float\d*|double|char|bfloat16|(?:f8|fp8|bf8)\w*"
_NUMBER = r"\d{1,15}(?:\.\d+)?(?:e[-+]?\d{1,2})?"
_LEAD = re.compile(rf"(?:^|[\s|])(\d{{1,15}})\s+(\d{{1,15}})\s+({_TYPE})(?=\s|$)")
_VALUE = re.compile(rf"{_NUMBER}\*?|N/A|-?nan|inf")
_STAMP = re.compile(r"\s\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d\s*$")
_HEADER = re.compile(
    r"\bsize[ \t]+count[ \t]+type[ \t][^\n]{0,60}algbw[ \t]+busbw.*", re.IGNORECASE
)
_ROW = re.compile(rf"{_LEAD.pattern}(?:[ \t]+[a-z]+)?(?:[ \t]+(?:-1|N/A|{_NUMBER}\*?)){{8}}")
_RANK = re.compile(
    r"\bRank +(\d{1,9}) +(?:Group +(\d{1,9}) +)?Pid +\d+ +on +(\S+) +device +(\d+) +\[(.*?)\] *(.*)"
)
_OPENING = re.compile(r"# nccl-tests version \d|Collective test starting: |\bnThread +\d+ +nGpus")
_RANGE = re.compile(r"maxBytes (\d{1,15}) step: (\d{1,15})\((factor|bytes)\)")
_FIRST_CELLS = re.compile(r" {2,}\d+(?: +\d+(?: +[a-z]+)?)? *")
_NAME = re.compile(r"Collective test (?:starting|concluded): *(\S+)")
_COMMAND = re.compile(r"(?:^|[\s/])([a-z_]{5,20}_perf(?:_mpi)?)(?=\s|$)")
_AVERAGE = re.compile(rf"Avg bus bandwidth *: *({_NUMBER})")
_WRONG = re.compile(r"Out of bounds values *: *(\d{1,15})")
# NCCL's own messages start `host:pid:tid [device] NCCL INFO`, wherever the cursor is.
_MESSAGE = re.compile(r"(?<!\S)\S*?:\d+:\d+ \[\d+\] (?:\S+ )?NCCL (?:INFO|WARN|TRACE).*")
_GLUED = re.compile(rf"-1|N/A|\de[-+]\d\d|\d|sum|prod|max|min|avg|none|{_TYPE}")
_GROUP = ("time", "algbw", "busbw", "#wrong")
_PER_ITERATION = ("i_min", "i_max", "i_p99", "i_cv%")


def is_log(text: str) -> bool:
    return any(sign.search(text) for sign in (_HEADER, _OPENING, _ROW))


def parse(lines: Iterable[tuple[int, str]]) -> list[Sweep]:
    log = _Log()
    for number, line in lines:
        log.take(number, line)
    log.finish()
    return log.sweeps


class _Log:
    def __init__(self) -> None:
        self.sweeps = [Sweep()]
        self._closed = False
        self._open_row: tuple[int, list[str]] | None = None

    def take(self, number: int, line: str) -> None:
        if message := "NCCL " in line and _MESSAGE.search(line):
            line = line[: message.start()]
            # Cells are aligned right, so a message that splits a row touches the last of them.
            if line.strip() and (cell := _GLUED.match(message[0])):
                line += cell[0]
        line = _STAMP.sub("", line)
        if lead := _LEAD.search(line):
            self.finish()
            if self._closed:
                self._next()
            self._open_row = (number, line[lead.start(1) :].split())
        elif self._open_row and all(map(_VALUE.fullmatch, line.split())):
            self._open_row[1].extend(line.split())
        else:
            self._describe(line)
            return
        if self._open_row and (results := _results(*self._open_row, self.sweeps[-1].columns)):
            self.sweeps[-1].results += results
            self._open_row = None

    def finish(self) -> None:
        """Count a row that was begun and never completed."""
        self.sweeps[-1].skipped += self._open_row is not None
        self._open_row = None

    def _next(self) -> None:
        self.finish()
        self._closed = False
        if self.sweeps[-1].results:
            self.sweeps.append(Sweep())

    def _describe(self, line: str) -> None:
        rank, header, command = _RANK.search(line), _HEADER.search(line), _COMMAND.search(line)
        name = _NAME.search(line)
        if rank or header or _OPENING.search(line) or (command and not name and self._closed):
            self._next()
        sweep = self.sweeps[-1]
        if stated := _RANGE.search(line):
            most, step = int(stated[1]), max(int(stated[2]), 1)
            sweep.more_above = most / step if stated[3] == "factor" else most - step
        elif _FIRST_CELLS.fullmatch(line) and sweep.results and not self._closed:
            sweep.skipped += 1
        elif rank:
            device = Device(int(rank[2] or 0), rank[3], f"{rank[4]} {rank[5]}", rank[6].strip())
            sweep.devices[int(rank[1])] = device
        elif header:
            sweep.columns = tuple(header[0].lower().split())
        elif name:
            sweep.name = name[1].rpartition("/")[2]
        elif command and not sweep.results:
            sweep.command = command[1]
        elif average := _AVERAGE.search(line):
            sweep.average_busbw, self._closed = float(average[1]), True
        elif wrong := _WRONG.search(line):
            sweep.wrong = int(wrong[1])
        elif re.search(r"\b(?:rccl-tests|RCCL version)", line):
            sweep.backend = "rccl"


def _results(line: int, cells: list[str], columns: tuple[str, ...]) -> list[Result]:
    """A row's placements, or nothing if it is incomplete or does not fit its header."""
    size, count, dtype, *rest = cells
    redop = rest.pop(0) if rest and rest[0].isalpha() else None
    names = _headings(columns, len(rest))
    if len(rest) != len(names):
        return []
    root = _number(rest[0]) if names[0] == "root" else None
    lead = (int(size), int(count), dtype, redop, None if root is None else int(root))
    firsts = [index for index, name in enumerate(names) if name in ("time", "cputime")]
    results = []
    for label, first in zip(PLACEMENTS, firsts, strict=False):
        time, algbw, busbw, check = map(_number, [*rest[first:], "", "", ""][:4])
        if time is None or algbw is None or busbw is None:
            continue
        result = Result(line, label, *lead, time, algbw, busbw, check is not None)
        if names[first] == "cputime":
            result = result._replace(time_us=None)
        elif not result.is_coherent():
            return []
        results.append(result)
    return results


def _headings(columns: tuple[str, ...], cells: int) -> tuple[str, ...]:
    """What the cells after `redop` are. A pasted log may have lost its header."""
    known = tuple(name for name in columns[3:] if name not in ("redop", "op", "timestamp"))
    group = _GROUP + _PER_ITERATION if cells >= 16 else _GROUP
    return known or ("root",) * (cells % 2) + 2 * group


def _number(cell: str) -> float | None:
    # rccl-tests marks an error beyond its threshold with a star.
    return float(cell.rstrip("*")) if re.fullmatch(rf"-1|{_NUMBER}\*?", cell) else None
