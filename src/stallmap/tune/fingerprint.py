"""Digests of a source and of steps, which change whenever the stored samples might.

The user's own code is followed through the functions, classes, constants and modules that it names.
Installed libraries count by version and by the file that defines the name. When in doubt the
digest changes: needless rebuilding costs time, but stale samples cost a training run.
"""

import copyreg
import dis
import functools
import hashlib
import importlib.util
import logging
import os
import random
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import xxhash

from stallmap.model.errors import InputError
from stallmap.tune import arrays, seeding
from stallmap.tune.source import PLAIN_SEQUENCES, Files, Source

_ATOMS = (type(None), bool, int, float, complex, range, slice, type(...))
_CLASS_BOOKKEEPING = {"_abc_impl", "__module__", "__doc__", "__dict__", "__weakref__"}
_CLASS_BOOKKEEPING |= {"__slotnames__", "__firstlineno__", "__annotations__", "__orig_bases__"}
_CLASS_BOOKKEEPING |= {"__dataclass_fields__", "__dataclass_params__"}
_ITEMS_READ = 16
_LONGEST_PATH = 1024


def of_step(function: Callable[..., Any], depends_on: Sequence[str]) -> str:
    digest = _Digest().add(function)
    for path in depends_on:
        inside = sorted(Path(path).rglob("*")) if os.path.isdir(path) else [Path(path)]
        digest.write([_file_digest(file) for file in inside if not file.is_dir()])
    return digest.text()


def of_source(source: Source) -> str:
    digest = _Digest(watch_files=True)
    if isinstance(source.items, Files):
        # Without the folder, so that a data set can be moved or mounted elsewhere.
        folder = os.fspath(source.items.folder)
        for name in source.items.names:
            digest.write(name, _file_state(os.path.join(folder, name)))
        return digest.text()
    digest.add(source.items)
    if not isinstance(source.items, PLAIN_SEQUENCES):
        # Such a sequence may read from anywhere, so a few of its items stand witness.
        few = source.spread(_ITEMS_READ)
        for position in range(len(few)):
            with suppress(Exception):  # a bad item is reported when its turn comes
                digest.add(few.fetch(position))
    return digest.text()


def of_value(value: object) -> str:
    return _Digest().add(value).text()


class Reach(NamedTuple):
    generators: list[Any]
    """Random generators other than the global ones."""
    imports: set[str]
    """The packages that are imported inside functions."""
    names: set[str]
    """Every name and attribute in the user's own code."""


def reach(function: Callable[..., Any]) -> Reach:
    """What a function can get at through its globals, closure or attributes."""
    digest = _Digest().add(function)
    own = [generator for generator in digest.generators if not seeding.global_name(generator)]
    distinct = {id(generator): generator for generator in own}
    return Reach(list(distinct.values()), digest.imports, digest.names)


def _file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(str(path), f"a step depends on it: {error.strerror}") from error


def _file_state(path: str | PurePath) -> tuple[int, int] | None:
    try:
        state = os.stat(path)
    except (OSError, ValueError):
        return None
    # A folder changes with every file that is put in it, such as the shards' own folder.
    return None if os.path.isdir(path) else (state.st_size, state.st_mtime_ns)


@functools.cache
def _is_installed(file: str) -> bool:
    path = Path(file)
    standard = path.is_relative_to(sysconfig.get_path("stdlib")) or file in ("built-in", "frozen")
    return standard or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _library(module_name: str | None) -> str | None:
    """The name and version of an installed module, or None for the user's own."""
    top = (module_name or "").partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None)
    standard = top in sys.stdlib_module_names and file is None
    # A notebook's `__main__` can have the file of the installed launcher.
    if top == "__main__" or not (standard or (file and _is_installed(file))):
        return None
    version = getattr(sys.modules.get(top), "__version__", "")
    # Users install their own packages too, and do not raise the version for each edit.
    own_file = getattr(sys.modules.get(module_name or ""), "__file__", None) or ""
    edited = top not in sys.stdlib_module_names and own_file.endswith(".py")
    return f"{module_name} {version}{_module_digest(own_file) if edited else ''}"


@functools.cache
def _module_digest(file: str) -> str:
    return _file_digest(Path(file)) if os.path.isfile(file) else ""  # it may be in a zip


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


class _Digest:
    def __init__(self, *, watch_files: bool = False) -> None:
        self._hash = xxhash.xxh3_128()
        self._watch_files = watch_files
        self._seen: dict[int, object] = {}
        self._open: set[int] = set()
        self.generators: list[object] = []
        self.imports: set[str] = set()
        self.names: set[str] = set()

    def text(self) -> str:
        return self._hash.hexdigest()

    def write(self, *words: object) -> None:
        self._hash.update(ascii(words).encode())

    def add(self, value: Any) -> "_Digest":
        if type(value) in _ATOMS:
            self.write(value)
        elif isinstance(value, str | PurePath):
            watched = self._watch_files and len(str(value)) < _LONGEST_PATH
            self.write(str(value), _file_state(value) if watched else None)
        elif isinstance(value, logging.Logger):  # its handlers and cache change as it is used
            self.write("logger")
        elif isinstance(value, bytes | bytearray):
            self.write(len(value))
            self._hash.update(value)
        elif isinstance(value, np.number | np.bool_):  # by value, whatever NumPy's version
            self.write(value.dtype.str, value.item())
        elif (array := arrays.as_array(value)) is not None:
            self._array(array)
        elif isinstance(value, FunctionType | type | ModuleType):
            self._definition(value)
        elif id(value) not in self._open:  # a container can hold itself
            self._open.add(id(value))
            self._compound(value)
            self._open.remove(id(value))
        return self

    def _each(self, label: str, values: Iterable[Any]) -> None:
        self.write(label)
        for value in values:
            self.add(value)
        self.write("end")

    def _array(self, array: arrays.Array) -> None:
        self.write(array.dtype, array.shape)
        if array.dtype.kind == "U" and self._watch_files:
            self._each("texts", array.ravel().tolist())
            return
        rows = np.atleast_1d(array)
        stride = max(1, len(rows) * 2**24 // max(1, rows.nbytes))  # bounds the size of a copy
        for start in range(0, len(rows), stride):
            self._hash.update(arrays.raw_bytes(rows[start : start + stride]).data)

    def _compound(self, value: Any) -> None:
        if type(value) in (list, tuple):
            self._each(type(value).__name__, value)
        elif type(value) is dict:
            self._each("dict", value.items())
        elif isinstance(value, set | frozenset):
            self.write(sorted(of_value(member) for member in value))
        elif isinstance(value, CodeType):
            self._code(value)
        elif isinstance(value, MethodType):
            self._each("method", (value.__func__, value.__self__))
        elif isinstance(value, property):
            self.add(value.fget)
        elif isinstance(value, functools.cached_property):
            self.add(value.func)
        elif isinstance(value, functools._lru_cache_wrapper | staticmethod | classmethod):
            self.add(value.__wrapped__)
        elif isinstance(value, BuiltinFunctionType):
            self._each(value.__qualname__, (_library(value.__module__), value.__self__))
        else:
            self._instance(value)

    def _instance(self, value: Any) -> None:
        generator = isinstance(value, random.Random | np.random.RandomState | np.random.Generator)
        if generator or (type(value).__module__, type(value).__name__) == ("torch._C", "Generator"):
            self.generators.append(value)
            return
        self.add(type(value))
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            parts: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # locks, handles and the like have no state to compare
            parts = (None, getattr(value, "__dict__", None))
        if isinstance(parts, str):
            self.write(parts)
        else:
            self._each("state", [list(p) if isinstance(p, Iterator) else p for p in parts[1:]])

    def _definition(self, value: FunctionType | type | ModuleType) -> None:
        if id(value) in self._seen:
            self.write("seen", list(self._seen).index(id(value)))
            return
        self._seen[id(value)] = value
        if isinstance(value, ModuleType):
            self.write(_library(value.__name__))
        elif isinstance(value, FunctionType):
            self._function(value)
        elif library := _library(value.__module__):
            self.write(library, value.__qualname__)
        else:
            members = sorted(
                item for item in vars(value).items() if item[0] not in _CLASS_BOOKKEEPING
            )
            self._each(value.__name__, (*value.__bases__, *members))

    def _function(self, function: FunctionType) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        instructions = list(_instructions(function.__code__))
        # A name that the function assigns is its state, such as a model loaded on first use.
        assigned = {i.argval for i in instructions if i.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        used = {name: _content(cell) for name, cell in cells.items()}
        if library := _library(function.__globals__.get("__name__")):
            self.write(library, function.__qualname__)
            self._each("closure", used.values())
            return
        names = [i.argval for i in instructions if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
        used |= {name: function.__globals__[name] for name in names if name in function.__globals__}
        self._each("function", (function.__code__, function.__defaults__, function.__kwdefaults__))
        attributes = sorted({i.argval for i in instructions if isinstance(i.argval, str)})
        self.names.update(attributes)
        for name, value in used.items():
            if name not in assigned:
                self._reached(value, attributes, ())
        for instruction in instructions:
            if instruction.opname == "IMPORT_NAME":
                self._imported(instruction.argval)

    def _reached(self, value: object, attributes: list[str], above: tuple[object, ...]) -> None:
        """Of the user's own module, only the members that the code can name count."""
        self.add(value)
        if isinstance(value, ModuleType) and value not in above and not _library(value.__name__):
            for name in attributes:
                if name in vars(value):
                    self._reached(vars(value)[name], attributes, (*above, value))

    def _imported(self, name: str) -> None:
        """A module that is imported inside a function may not be loaded yet: its files count."""
        self.imports.add(name.partition(".")[0])
        try:
            spec = importlib.util.find_spec(name.partition(".")[0])
        except (ImportError, ValueError):
            return
        if spec and spec.origin and not _is_installed(spec.origin):
            origin = Path(spec.origin)
            files = origin.parent.rglob("*.py") if spec.submodule_search_locations else [origin]
            self._each(name, (file.read_bytes() for file in sorted(files)))

    def _code(self, code: CodeType) -> None:
        # Instructions and not source text, so that comments, docstrings and layout do not count.
        self.write(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        for instruction in dis.get_instructions(code):
            if instruction.opname != "NOP":
                self.write(instruction.opname)
                constant = instruction.opcode in dis.hasconst
                self.add(code.co_consts[instruction.arg or 0] if constant else instruction.argval)


def _content(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None
