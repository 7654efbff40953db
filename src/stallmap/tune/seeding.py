"""Randomness that depends only on the seed, the epoch, the step and the sample."""

import ctypes
import importlib
import operator
import random
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import xxhash

from stallmap.tune.arrays import Array
from stallmap.tune.errors import WrongGuess

Key = tuple[int, ...]
"""Identifies a sample: its item's number, then its place in each step that yielded several."""


def derive(seed: int, *numbers: int) -> int:
    """128 well-mixed bits. Changing this changes every user's samples."""
    return xxhash.xxh3_128_intdigest(struct.pack(f"<{len(numbers)}q", *numbers), seed % 2**64)


class Rng:
    """The generator that steps get as `rng`. NumPy's setter takes longer than a cheap step does, so
    the state is written in place, wherever a trial shows that to be the same."""

    def __init__(self) -> None:
        self.generator = np.random.Generator(np.random.PCG64())
        self._lead = b""
        self.take: Callable[[bytes], None] = self._direct_writer() or self._set
        """Gives the generator a `state`."""

    def state(self, seed: int, epoch: int, place: int, key: Key) -> bytes:
        high, low = divmod(derive(seed, epoch, place, *key), 2**64)
        return self._lead + _WORDS.pack(low, high, high | 1, low)

    def states(self, seed: int, epoch: int, place: int, keys: Array) -> list[bytes]:
        """The same for each row, at a fraction of the cost."""
        numbers = np.empty((len(keys), 2 + keys.shape[1]), "<i8")
        numbers[:, :2], numbers[:, 2:] = (epoch, place), keys
        digests = map(xxhash.xxh3_128_digest, _rows(numbers), repeat(seed % 2**64))
        high, low = np.frombuffer(b"".join(digests), ">u8").reshape(-1, 2).T
        words = np.zeros((len(keys), len(self._lead) // 8 + 4), np.uint64)
        words[:, -4], words[:, -3], words[:, -2], words[:, -1] = low, high, high | _ONE, low
        return _rows(words)

    def _set(self, state: bytes) -> None:
        words = _WORDS.unpack(state)
        self.generator.bit_generator.state = {
            "bit_generator": "PCG64",
            "state": {"state": words[1] << 64 | words[0], "inc": words[3] << 64 | words[2]},
            "has_uint32": 0,
            "uinteger": 0,
        }

    def _direct_writer(self) -> Callable[[bytes], None] | None:
        """In C, a pointer to the state comes first, then a spare half draw, and then the state."""
        address = self.generator.bit_generator.ctypes.state_address
        distance = ctypes.c_ssize_t.from_address(address).value - address
        if distance not in (16, 24):
            return None
        lead, trial = bytes(distance - 8), _WORDS.pack(1, 2, 3, 4)
        memory = (ctypes.c_char * (len(lead) + _WORDS.size)).from_address(address + 8)
        self._set(trial)
        if not memory.raw.endswith(trial):
            return None
        wanted = self.generator.bit_generator.state
        self.generator.random(dtype=np.float32)
        write = partial(operator.setitem, memoryview(memory).cast("B"), slice(None))
        write(lead + trial)
        if self.generator.bit_generator.state != wanted:
            return None
        self._lead = lead
        return write


_WORDS = struct.Struct("=4Q")
"""PCG64's state and its increment, each with its low word first."""
_ONE = np.uint64(1)


def _rows(table: Array) -> list[bytes]:
    rows: list[bytes] = table.view(f"V{table.strides[0]}").ravel().tolist()
    return rows


class _Global(NamedTuple):
    seed: Callable[[int], None]
    draw: Callable[[], float]

    def moved_since(self, bits: int) -> bool:
        drawn = self.draw()
        self.seed(bits)
        return drawn != self.draw()


# Python and torch both run MT19937, so each gets its own bits.
_GLOBALS = (
    _Global(random.seed, random.random),
    _Global(lambda bits: np.random.seed(bits % 2**32), np.random.rand),
)
_WATCHED_CALLS = 32
STATE_READERS = frozenset({"getstate", "get_state", "get_bit_generator"})
"""Code with these names can depend on a generator without moving it."""


def seed_globals(bits: int, generators: Sequence[_Global] = _GLOBALS) -> None:
    for generator in generators:
        generator.seed(bits)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(bits >> 64)


class Globals:
    """Seeds the global generators for each call of a step, and notes which of them steps use."""

    def __init__(self, *, all_used: bool) -> None:
        self._unused = [] if all_used else list(_GLOBALS)
        self._seeded: Sequence[_Global] = _GLOBALS
        self._calls = 0

    def seed(self, bits: int) -> None:
        seed_globals(bits, self._seeded)

    def note_use(self, bits: int) -> None:
        """Call it when the step that was seeded with `bits` has made all its draws."""
        if self._calls < _WATCHED_CALLS:
            self._calls += 1
            self._unused = [each for each in self._unused if not each.moved_since(bits)]

    @contextmanager
    def sparingly(self) -> Iterator[None]:
        """Seed only those that the first calls used. If another moves, that was a wrong guess."""
        if self._calls < _WATCHED_CALLS or not self._unused:
            yield
            return
        seed_globals(_MARK, self._unused)
        self._seeded = [each for each in _GLOBALS if each not in self._unused]
        try:
            yield
        except Exception:
            self._confirm()
            raise
        else:
            self._confirm()
        finally:
            self._seeded = _GLOBALS

    def _confirm(self) -> None:
        if moved := [each for each in self._unused if each.moved_since(_MARK)]:
            self._unused = [each for each in self._unused if each not in moved]
            raise WrongGuess


_MARK = derive(0)


def seed_own(generator: Any, bits: int) -> None:
    """A generator that a step keeps for itself. Left alone, each worker's copy would repeat."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(bits).state
    elif isinstance(generator, random.Random | np.random.RandomState):
        generator.seed(bits % 2**32)
    else:
        generator.manual_seed(bits >> 64)


def global_generator(name: str) -> object:
    if name == "torch":
        return importlib.import_module("torch").default_generator
    # The modules' functions are bound methods of the generator.
    return (random.seed if name == "random" else np.random.rand).__self__  # type: ignore[union-attr]


def global_name(value: object) -> str | None:
    """Which global generator this is, if it is one."""
    names = ("random", "numpy", "torch")
    return next((n for n in names if n in sys.modules and value is global_generator(n)), None)


def global_states() -> dict[str, object]:
    """The state of each global generator, in a form that compares with `==`."""
    _, words, *rest = np.random.get_state()
    states: dict[str, object] = {
        "Python's `random`": random.getstate(),
        "`numpy.random`": (np.asarray(words).tobytes(), rest),
    }
    if torch := sys.modules.get("torch"):
        states["torch's random generator"] = torch.get_rng_state().numpy().tobytes()
    return states


@contextmanager
def globals_kept() -> Iterator[None]:
    """Steps that run in the training process must not disturb its own random numbers."""
    python, numpy = random.getstate(), np.random.get_state()
    torch = sys.modules.get("torch")
    tensors = torch and torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        if torch:
            torch.set_rng_state(tensors)
