"""Let the script see its own writes, while the user's files stay as they are.

A file that it writes is a *shadow*, at the same path under a scratch folder. One that it removes is
only marked as gone. New folders are real, so that it can enter them, and are marked for removal.
"""

from __future__ import annotations

import errno
import functools
import os
import posix
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import FileIO
from typing import Any

from ..imports import replace

MADE, _GONE = ".stallmap-made", ".stallmap-gone"
_READ, _READ_LINK, _EDIT, _REWRITE = "read", "read the link itself", "edit", "rewrite"
_BLOCK = 1 << 20

# For each function: the place and the name of its path, and what it does there.
_USES = {
    **{f"os:{name}": (0, "path", _READ) for name in ("stat", "access", "listxattr", "getxattr")},
    **{f"os:{name}": (0, "path", _READ_LINK) for name in ("lstat", "readlink")},
    **{
        f"os:{name}": (0, "path", _EDIT)
        for name in ("truncate", "chmod", "chown", "utime", "setxattr")
    },
    # These libraries open files in native code.
    "sqlite3:connect": (0, "database", _EDIT),
    "sqlite3.dbapi2:connect": (0, "database", _EDIT),
    "torch.serialization:_open_zipfile_writer_file.__init__": (1, "name", _REWRITE),
    "torch.serialization:load": (0, "f", _READ),
    "torch.jit._script:RecursiveScriptModule.save": (1, "f", _REWRITE),
    "torch.distributed.rendezvous:FileStore": (0, "file_name", _EDIT),
    "safetensors:serialize_file": (1, "filename", _REWRITE),
    "safetensors.torch:load_file": (0, "filename", _READ),
}


class Shelter:
    def __init__(self, root: str, writable: list[str]) -> None:
        self._root = root
        self._writable = tuple(os.path.join(path, "") for path in writable)
        self._folder = functools.lru_cache(4096)(self._behind_links)
        self._shadow_folder = functools.lru_cache(4096)(self._find_shadow_folder)

    def install(self) -> None:
        for target, (place, name, use) in _USES.items():
            replace(target, functools.partial(self._redirected, target, place, name, use))
        own: dict[str, Callable[..., Any]] = {
            "builtins:open": self._open,
            "io:open": self._open,
            "os:open": self._os_open,
            "os:scandir": self._scandir,
            "os:listdir": self._listdir,
            "os:mkdir": self._mkdir,
            "os:rmdir": self._remove,
            "os:remove": self._remove,
            "os:unlink": self._remove,
            "os:rename": self._rename,
            "os:replace": self._rename,
            "os:symlink": self._symlink,
            "os:link": self._link,
        }
        for target, function in own.items():
            replace(target, functools.partial(_Builtin, target, function))

    def _shadow(self, path: Any, folder: int | None = None, follow: bool = False) -> str | None:
        """None for what is not sheltered."""
        if not isinstance(path, (str, bytes, os.PathLike)) or path in ("", ":memory:"):
            return None
        full = self._real(os.path.abspath(_within(folder, path)))  # a listing can give shadows away
        if self._is_sheltered(full):
            above, name = os.path.split(full)
            full = self._behind_links(full) if follow else os.path.join(self._folder(above), name)
        return self._root + full if self._is_sheltered(full) else None

    def _is_sheltered(self, path: str) -> bool:
        return not (path + os.sep).startswith(self._writable)

    def _real(self, path: str) -> str:
        is_shadow = (path + os.sep).startswith(self._root + os.sep)
        return path[len(self._root) :] or os.sep if is_shadow else path

    def _behind_links(self, path: str) -> str:
        above, name = os.path.split(path)
        if not name:
            return path
        path = os.path.join(self._folder(above), name)
        try:
            target = self._real(posix.readlink(self._seen(self._root + path)))
        except OSError:
            return path
        return self._behind_links(os.path.normpath(os.path.join(os.path.dirname(path), target)))

    def _seen(self, shadow: str) -> str:
        """The file that the script should find."""
        if _exists(shadow) and not _is_folder(shadow):
            return shadow
        return self._nowhere(shadow) if _exists(shadow + _GONE) else self._real(shadow)

    def _nowhere(self, shadow: str) -> str:
        return self._root + _GONE + self._real(shadow)

    def _prepared(self, shadow: str, keep: bool) -> str:
        """The file that the script may write, with the old content if it is to be kept."""
        if not _is_folder(self._seen(os.path.dirname(shadow))):
            return self._nowhere(shadow)
        seen = self._seen(shadow)
        _make_folders(shadow if _is_folder(seen) else os.path.dirname(shadow))
        if keep and seen != shadow and os.path.isfile(seen):
            _copy(seen, shadow)
        return shadow

    def _is_untouched(self, path: str) -> bool:
        """A quick no to most reads, which would otherwise be slower than in the real job."""
        above = path.rpartition(os.sep)[0]
        shadows = self._shadow_folder(above if path[:1] == os.sep else f"{os.getcwd()}/{above}")
        return shadows is not None and not posix.access(shadows, os.F_OK)

    def _find_shadow_folder(self, folder: str) -> str | None:
        """None where the script's links make the folder another than it really is."""
        with suppress(OSError, ValueError):
            shadow = self._shadow(folder, follow=True)
            if shadow and os.path.samestat(posix.stat(folder), posix.stat(self._real(shadow))):
                return None if folder.startswith(self._root) else shadow
        return None

    def _forget_links(self) -> None:
        self._folder.cache_clear()
        self._shadow_folder.cache_clear()

    def _for(self, use: str, path: Any, folder: int | None = None) -> Any:
        if use == _READ and type(path) is str and folder is None and self._is_untouched(path):
            return path
        if (shadow := self._shadow(path, folder, follow=use != _READ_LINK)) is None:
            return path
        if use in (_EDIT, _REWRITE):
            return self._prepared(shadow, keep=use == _EDIT)
        seen = self._seen(shadow)
        is_as_named = seen == os.path.abspath(_within(folder, path))
        return path if is_as_named else seen

    def _redirected(self, target: str, place: int, name: str, use: str, original: Any) -> Any:
        def call(original: Any, *arguments: Any, **options: Any) -> Any:
            folder = options.get("dir_fd")
            own = _READ_LINK if use == _READ and options.get("follow_symlinks") is False else use
            if len(arguments) > place:
                path = self._for(own, arguments[place], folder)
                arguments = (*arguments[:place], path, *arguments[place + 1 :])
            elif name in options:
                options[name] = self._for(own, options[name], folder)
            return original(*arguments, **options)

        if not hasattr(original, "__get__"):
            return _Builtin(target, call, original)
        return functools.wraps(original)(lambda *given, **named: call(original, *given, **named))

    def _open(self, original: Any, file: Any, mode: str = "r", *more: Any, **options: Any) -> Any:
        use = _REWRITE if "w" in mode else _EDIT if set(mode) & set("ax+") else _READ
        path = file if options.get("opener") else self._for(use, file)
        return original(path, mode, *more, **options)

    def _os_open(self, original: Any, path: Any, flags: int, *more: Any, **options: Any) -> Any:
        edits = flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
        use = _REWRITE if flags & os.O_TRUNC else _EDIT if edits else _READ
        return original(self._for(use, path, options.get("dir_fd")), flags, *more, **options)

    def _scandir(self, original: Any, path: Any = ".") -> Any:
        named = _within(path, "") if isinstance(path, int) else path or "."
        shadow = self._shadow(named, follow=True)
        if shadow is None or isinstance(path, bytes):
            return original(path)
        real = path if isinstance(path, int) else self._for(_READ, named)
        if not _is_folder(shadow):
            return original(real)
        entries = {entry.name: entry for entry in original(real)}
        for entry in sorted(original(shadow), key=lambda own: not own.name.endswith(_GONE)):
            if entry.name.endswith(_GONE):
                entries.pop(entry.name[: -len(_GONE)], None)
            elif not (entry.name.endswith(MADE) or entry.is_dir(follow_symlinks=False)):
                entries[entry.name] = entry
        return _Listing(iter(entries.values()))

    def _listdir(self, original: Any, path: Any = ".") -> list[Any]:
        return [entry.name for entry in self._scandir(posix.scandir, path)]

    def _mkdir(self, original: Any, path: Any, mode: int = 0o777, **options: Any) -> None:
        if (shadow := self._shadow(path, options.get("dir_fd"))) is None:
            original(path, mode, **options)
        elif _exists(shadow + _GONE) and _is_folder(self._real(shadow)):
            posix.unlink(shadow + _GONE)
        else:
            original(self._real(shadow), mode)
            _mark(shadow + MADE)

    def _remove(self, original: Any, path: Any, **options: Any) -> None:
        if (shadow := self._shadow(path, options.get("dir_fd"))) is None:
            original(path, **options)
            return
        seen = self._seen(shadow)
        is_folder = stat.S_ISDIR(posix.lstat(seen).st_mode)
        if is_folder and os.listdir(seen):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), path)
        if seen == shadow:
            posix.unlink(shadow)
        if _exists(self._real(shadow)):
            _mark(shadow + _GONE)
        self._forget_links()

    def _rename(self, original: Any, src: Any, dst: Any, **options: Any) -> None:
        old, new = _within(options.get("src_dir_fd"), src), _within(options.get("dst_dir_fd"), dst)
        shadow = self._shadow(old)
        if shadow is None and self._shadow(new) is None:
            original(old, new)
        elif stat.S_ISDIR(mode := os.lstat(old).st_mode):
            os.makedirs(new, exist_ok=True)
            for name in os.listdir(old):
                os.rename(os.path.join(old, name), os.path.join(new, name))
            os.rmdir(old)
        elif os.path.abspath(old) != os.path.abspath(new):
            if os.path.islink(new) or (stat.S_ISLNK(mode) and os.path.exists(new)):
                os.unlink(new)
            if stat.S_ISLNK(mode):
                os.symlink(os.readlink(old), new)
                os.unlink(old)
                return
            original(self._for(_EDIT, old), self._for(_REWRITE, new))
            if shadow and _exists(self._real(shadow)):
                _mark(shadow + _GONE)

    def _symlink(self, original: Any, src: Any, dst: Any, *_: Any, **options: Any) -> None:
        """It points to a shadow, so that no path among the shadows leads to a real file."""
        link = _within(options.get("dir_fd"), dst)
        if (shadow := self._shadow(link)) is None:
            original(src, link)
        elif _exists(self._seen(shadow)):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), dst)
        else:
            target = os.path.abspath(os.path.join(os.path.dirname(link), os.fsdecode(src)))
            original(self._root + self._real(target), self._prepared(shadow, keep=False))
            self._forget_links()

    def _link(self, original: Any, src: Any, dst: Any, **options: Any) -> None:
        if self._shadow(src) is None and self._shadow(dst) is None:
            original(src, dst, **options)
        else:
            _copy(self._for(_READ, src), self._for(_REWRITE, dst))


class _Builtin:
    """Like the function that it replaces, it does not become a method when a class keeps it."""

    def __init__(self, target: str, function: Callable[..., Any], original: Any) -> None:
        functools.update_wrapper(self, original, updated=())
        self.__module__, self._name = target.split(":")
        self._call = functools.partial(function, original)

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return self._call(*arguments, **options)

    def __reduce__(self) -> str:
        return self._name


class _Listing:
    def __init__(self, entries: Iterator[Any]) -> None:
        self._entries = entries

    def __iter__(self) -> _Listing:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    __enter__ = __iter__

    def close(self, *_: object) -> None:
        pass

    __exit__ = close


def _within(folder: int | None, path: Any) -> str:
    above = "" if folder is None else posix.readlink(f"/proc/self/fd/{folder}")
    return os.path.join(above, os.fsdecode(path))


def _exists(path: str) -> bool:
    return posix.access(path, os.F_OK, follow_symlinks=False)


def _is_folder(path: str) -> bool:
    return _exists(path) and stat.S_ISDIR(posix.lstat(path).st_mode)


def _make_folders(path: str) -> None:
    if not _exists(path):
        _make_folders(os.path.dirname(path))
        with suppress(FileExistsError):  # another rank was first
            posix.mkdir(path)


def _mark(path: str) -> None:
    _make_folders(os.path.dirname(path))
    FileIO(path, "w").close()


def _copy(old: str, new: str) -> None:
    with FileIO(old) as source, FileIO(new, "w") as target:
        while block := source.read(_BLOCK):
            target.write(block)
