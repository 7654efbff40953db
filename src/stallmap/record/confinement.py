"""Start a command that the kernel keeps from writing outside some folders, by Linux's Landlock."""

import ctypes
import os
import struct
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

T = TypeVar("T")

# From linux/landlock.h. The calls have these numbers on every architecture that PyTorch runs on.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _REMOVE_DIR, _REMOVE_FILE, _MAKE_REG, _MAKE_SYM, _REFER, _TRUNCATE = (
    1 << bit for bit in (1, 4, 5, 8, 12, 13, 14)
)
_OF_FILES = _WRITE_FILE | _TRUNCATE
_CHANGES = _OF_FILES | _REMOVE_DIR | _REMOVE_FILE | _MAKE_REG | _MAKE_SYM | _REFER
_WITH_TRUNCATE = 3
"""The version of Linux 6.2. Under an earlier one a file can still be emptied."""
_NO_NEW_PRIVILEGES = 38


@cache
def can_confine() -> bool:
    if sys.platform != "linux":
        return False
    return bool(_libc().syscall(_CREATE_RULESET, None, 0, _ASK_VERSION) >= _WITH_TRUNCATE)


def confined(start: Callable[[], T], writable: Iterable[str]) -> T:
    """Call `start` in a thread of its own. The limits bind that thread and what it starts."""

    def start_confined() -> T:
        _confine(writable)
        return start()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(start_confined).result()


def _confine(writable: Iterable[str]) -> None:
    libc = _libc()
    rules = _checked(libc.syscall(_CREATE_RULESET, struct.pack("Q", _CHANGES), 8, 0))
    try:
        for path in filter(os.path.exists, writable):
            opened = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", _CHANGES if os.path.isdir(path) else _OF_FILES, opened)
            added = libc.syscall(_ADD_RULE, rules, _PATH_BENEATH, rule, 0)
            os.close(opened)
            _checked(added)
        _checked(libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
        _checked(libc.syscall(_RESTRICT_SELF, rules, 0))
    finally:
        os.close(rules)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
