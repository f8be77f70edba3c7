"""Where no overlay takes a trial's writes: Python's go to scratch space, or end the trial.

A file that is opened for writing gets a twin in scratch space, and reading it back finds the twin.
Whatever else would change an existing file ends the trial before it happens. Native code and other
programs pass by all this, and only the operating system can stop them.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import ipaddress
import os
import socket
import stat
import sys
import time
from typing import Any, Callable

from torchpace.boot.imports import when_imported
from torchpace.boot.patching import Function, Patcher
from torchpace.tune.trial import records

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_APPEND
# Audit events that change what exists: the verb, then the places of each path and its dir_fd.
_CHANGES: dict[str, tuple[Any, ...]] = {
    "os.remove": ("delete", (0, 1)),
    "os.rmdir": ("delete", (0, 1)),
    "shutil.rmtree": ("delete", (0, 1)),
    "os.rename": ("move or replace", (0, 2), (1, 3)),
    "os.link": ("link to", (0, 2)),
    "os.truncate": ("truncate", (0, 2)),
    "os.chmod": ("change the mode of", (0, 2)),
    "os.chown": ("change the owner of", (0, 3)),
    "os.utime": ("change the times of", (0, 3)),
}
_READING = ("stat", "lstat", "listdir", "scandir")
_WATCHED = {*_CHANGES, "open", "sqlite3.connect", "socket.connect", "socket.sendto"}
_lstat, _stat, _mkdir, _open = os.lstat, os.stat, os.mkdir, io.open


def wrap_builtin(patcher: Patcher, owner: object, name: str, call: Function) -> None:
    """As `patcher.around`, but the result stays unbound in a class, as a built-in does."""
    stock = getattr(owner, name)
    patcher.assign(owner, name, functools.update_wrapper(functools.partial(call, stock), stock))


def guard(patcher: Patcher, folder: str, writable: list[str]) -> None:
    sys.dont_write_bytecode = True
    scratch = Scratch(folder, writable)
    sys.addaudithook(lambda event, args: scratch.audit(event, args) if event in _WATCHED else None)

    def redirect(owner: object, name: str, *choosers: Function) -> None:
        def call(stock: Function, /, *args: object, **kwargs: object) -> object:
            if kwargs.get("dir_fd") is None and kwargs.get("src_dir_fd") is None:
                chosen = [choose(path, *args[1:], **kwargs) for choose, path in zip(choosers, args)]
                args = (*chosen, *args[len(chosen) :])
            return stock(*args, **kwargs)

        wrap_builtin(patcher, owner, name, call)

    for module in (builtins, io):
        redirect(module, "open", scratch.for_mode)
    redirect(os, "open", scratch.for_flags)
    redirect(os, "mkdir", scratch.for_new)
    for name in ("rename", "replace"):
        redirect(os, name, scratch.for_reading, scratch.for_writing)
    for name in (*_READING, "remove", "unlink", "rmdir", "chmod", "utime"):
        redirect(os, name, scratch.for_reading)
    when_imported("sqlite3", lambda module: redirect(module, "connect", scratch.for_database))
    when_imported(
        "torch.serialization",
        lambda module: redirect(module, "_open_zipfile_writer", scratch.for_writing),
    )


class Scratch:
    def __init__(self, folder: str, writable: list[str]) -> None:
        self._folder, self._twins = folder, os.path.join(folder, "files")
        self._writable = tuple(os.path.join(os.path.realpath(path), "") for path in writable)

    def for_reading(self, path: Any, *_: Any, **__: Any) -> Any:
        twin = self._twin(path)
        is_twinned = twin and _kind(twin) and not (_kind(twin) == _kind(path) == stat.S_IFDIR)
        return twin if is_twinned else path

    def for_writing(self, path: Any, *_: Any, **__: Any) -> Any:
        twin = self._twin(path)
        if twin is None or self._is_free(path):
            return path
        if os.path.isdir(os.path.dirname(os.path.abspath(path))):
            _make_folders(os.path.dirname(twin))
        return twin

    def for_new(self, path: Any, *_: Any, **__: Any) -> Any:
        return path if _kind(path) else self.for_writing(path)

    def for_database(self, path: Any, *_: Any, uri: bool = False, **__: Any) -> Any:
        return path if uri or path in ("", ":memory:") else self.for_new(path)

    def for_mode(self, path: Any, mode: str = "r", *_: Any, **__: Any) -> Any:
        if "w" in mode or ("a" in mode and "+" not in mode):
            return self.for_writing(path)
        return self.for_new(path) if "x" in mode or "a" in mode else self.for_reading(path)

    def for_flags(self, path: Any, flags: int = 0, *_: Any, **__: Any) -> Any:
        if flags & (os.O_TRUNC | os.O_APPEND) and not flags & os.O_EXCL:
            return self.for_writing(path)
        return self.for_new(path) if flags & os.O_CREAT else self.for_reading(path)

    def audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            if args[2] & _WRITING:
                self._refuse_if_kept("change", args[0])
        elif event == "sqlite3.connect":
            name, _, options = os.fsdecode(args[0]).partition("?")
            if "mode=ro" not in options:
                self._refuse_if_kept("open for writing", name.replace("file:", "", 1))
        elif event.startswith("socket."):
            if args[0].family in (socket.AF_INET, socket.AF_INET6) and not _is_local(args[1][0]):
                raise ConnectionRefusedError("a trial of torchpace tune has no network")
        else:
            verb, *places = _CHANGES[event]
            for path_at, folder_at in places:
                is_relative = args[folder_at:] and args[folder_at] not in (None, -1)
                folder = f"/proc/self/fd/{args[folder_at]}" if is_relative else ""
                path = args[path_at]
                self._refuse_if_kept(verb, os.path.join(folder, path) if folder else path, folder)

    def _refuse_if_kept(self, verb: str, path: Any, folder: str = "") -> None:
        is_unknown = folder and not os.path.isdir(folder)  # a dir_fd, on a system without /proc
        if isinstance(path, int) or not (is_unknown or _kind(path)) or self._is_free(path):
            return
        note = os.path.join(self._folder, f"{os.getpid()}{records.REFUSED}")
        with _open(note, "w", encoding="utf-8", errors="replace") as file:
            file.write(f"it was about to {verb} {os.fsdecode(path)}")
        while True:  # until `tune` ends the whole job; exiting would let a parent carry on
            with contextlib.suppress(BaseException):
                time.sleep(1)

    def _is_free(self, path: Any) -> bool:
        """Ours, or a device or pipe, in which nothing is kept."""
        if os.path.join(os.path.realpath(os.fsdecode(path)), "").startswith(self._writable):
            return True
        return _kind(path, _stat) in (stat.S_IFCHR, stat.S_IFIFO, stat.S_IFSOCK)

    def _twin(self, path: Any) -> str | None:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return None
        whole = os.path.abspath(os.fsdecode(path))
        return os.path.join(self._twins, whole.replace(":", "", 1).lstrip(os.sep))


def _kind(path: Any, look: Callable[[Any], os.stat_result] = _lstat) -> int:
    """0 if nothing is there."""
    try:
        return stat.S_IFMT(look(path).st_mode)
    except (OSError, ValueError, TypeError):
        return 0


def _make_folders(path: str) -> None:
    if not _kind(path):
        _make_folders(os.path.dirname(path))
        with contextlib.suppress(FileExistsError):
            _mkdir(path)


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in ("", "localhost", socket.gethostname())
    return address.is_loopback or address.is_unspecified
