"""Has Linux confine this process, then becomes the trial's command. Run as a script:

    python -I -S linux_sandbox.py '{"mode": ..., "layers": ..., "writable": [], "gaps": []}' COMMAND

Standard library only. Without a command it prints the gaps: what this system cannot protect. With
one, a gap that is not among those given ends it before the command starts.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import re
import socket
import struct
import sys
import tempfile

_libc = ctypes.CDLL(None, use_errno=True)
_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
# These have the same numbers on every architecture.
_MOUNT_SETATTR, _LANDLOCK_CREATE, _LANDLOCK_ADD, _LANDLOCK_RESTRICT = 442, 444, 445, 446
_AT_CWD, _AT_RECURSIVE, _NO_NEW_PRIVILEGES = -100, 0x8000, 38
_SET_INTERFACE_FLAGS, _UP_LOOPBACK_RUNNING = 0x8914, 0x49
_WRITE_FILE = 1 << 1
_ALL_CHANGES = _WRITE_FILE | sum(1 << bit for bit in range(4, 15))  # remove, make, move, truncate
_LANDLOCK_WITH_TRUNCATE = 3
_NOT_FILES = ("/proc", "/sys", "/dev")
_MOST_OVERLAYS = 200


def main() -> None:
    spec, command = json.loads(sys.argv[1]), sys.argv[2:]
    try:
        gaps = _protect_files(spec["mode"], spec["layers"], spec["writable"]) + _cut_network()
        if spec["mode"] == "landlock":
            _landlock(spec["writable"])
        if command and (new := set(gaps) - set(spec["gaps"])):
            raise OSError(f"it could not protect: {', '.join(new)}")
    except OSError as error:
        sys.exit(f"torchpace: cannot confine the trial: {error}")
    if command:
        os.execvp(command[0], command)
    print(*gaps)


def _protect_files(mode: str, layers: str, writable: list[str]) -> list[str]:
    """All becomes read-only. Then folders are covered by overlays that take their writes."""
    try:
        _unshare(_NEW_MOUNTS)
        _mount("none", "/", flags=_RECURSIVE | _PRIVATE)  # first: nothing below reaches the host
    except OSError:
        if mode == "overlay":
            raise
        return ["metadata", "shm"]  # Landlock has no rule for chmod, chown or utime
    directory = os.getcwd()
    with open("/proc/self/mounts", "rb") as file:
        escaped = [line.split()[1] for line in file]
    mounts = {os.fsdecode(re.sub(rb"\\(\d{3})", _from_octal, path)) for path in escaped}
    _set_read_only("/", True, _AT_RECURSIVE)
    _set_read_only("/proc", False)
    for path in (layers, *writable):
        _mount(path, path, flags=_BIND)
        _set_read_only(path, False)
    kept, here = {path: _handle(path) for path in writable}, _handle(directory)
    on_disk, gaps = _handle(layers), []
    try:
        os.mkdir(f"{on_disk}/memory")
        _mount("tmpfs", f"{on_disk}/memory", "tmpfs")
        _Overlays(_handle(f"{on_disk}/memory"), mounts).cover("/dev/shm", _handle("/dev/shm"))
    except OSError:
        _set_read_only("/dev/shm", False)  # loader workers cannot do without
        gaps.append("shm")
    if mode == "overlay":
        overlays = _Overlays(on_disk, mounts)
        overlays.cover_each_folder_in("/")
        # An overlay cannot copy up a parent folder that belongs to someone else.
        if not _can_write(directory):
            overlays.cover(directory, here)
    for path, handle in kept.items():
        _mount(handle, path, flags=_BIND)
    os.chdir(directory)
    return gaps


class _Overlays:
    def __init__(self, layers: str, mounts: set[str]) -> None:
        self._layers, self._mounts, self._count = layers, mounts, 0
        try:  # only the system's root may rename a folder, or a file, without copying it
            os.setxattr(layers, "trusted.torchpace", b"")
            self._options = "redirect_dir=on,metacopy=on"
        except OSError:
            self._options = "userxattr"

    def cover(self, folder: str, lower: str) -> None:
        """An overlay hides the mounts inside it, so they are put back on top and covered too."""
        inside = {path: _handle(path) for path in self._mounts_in(folder) if os.path.exists(path)}
        upper, work = (tempfile.mkdtemp(dir=self._layers) for _ in range(2))
        os.chmod(upper, os.stat(lower).st_mode | 0o700)  # the covered folder shows this mode
        options = f"lowerdir={lower},upperdir={upper},workdir={work},volatile,{self._options}"
        _mount("overlay", folder, "overlay", options=options)
        self._count += 1
        for path, handle in inside.items():
            _mount(handle, path, flags=_BIND | _RECURSIVE)
            self._cover_if_possible(path)

    def cover_each_folder_in(self, folder: str) -> None:
        with contextlib.suppress(OSError):
            paths = [each.path for each in os.scandir(folder) if each.is_dir(follow_symlinks=False)]
            for path in sorted(paths, key=lambda path: len(self._mounts_in(path))):
                self._cover_if_possible(path)

    def _cover_if_possible(self, folder: str) -> None:
        """What is not covered stays read-only."""
        if folder not in _NOT_FILES and self._count < _MOST_OVERLAYS:
            try:
                self.cover(folder, _handle(folder))
            except OSError:  # a user namespace may not cover a folder that has a mount inside
                if self._mounts_in(folder):
                    self.cover_each_folder_in(folder)

    def _mounts_in(self, folder: str) -> list[str]:
        """The outermost only."""
        starts = tuple(f"{path}/" for path in self._mounts if path.startswith(f"{folder}/"))
        return [start[:-1] for start in starts if not start[:-1].startswith(starts)]


def _cut_network() -> list[str]:
    try:
        _unshare(_NEW_NETWORK)
    except OSError:
        return ["network"]
    with contextlib.suppress(OSError), socket.socket() as control:
        request = struct.pack("16sH22x", b"lo", _UP_LOOPBACK_RUNNING)
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, request)
    return []


def _landlock(writable: list[str]) -> None:
    if _call(_LANDLOCK_CREATE, None, 0, 1) < _LANDLOCK_WITH_TRUNCATE:
        raise OSError("this kernel's Landlock cannot stop a file from being truncated")
    rules = _call(_LANDLOCK_CREATE, struct.pack("Q", _ALL_CHANGES), 8, 0)
    allowed = dict.fromkeys(["/dev", "/proc"], _WRITE_FILE)  # a GPU, /dev/null, threads' names
    allowed |= dict.fromkeys(["/dev/shm", *writable], _ALL_CHANGES)
    for path, access in allowed.items():
        _call(_LANDLOCK_ADD, rules, 1, struct.pack("=Qi", access, os.open(path, os.O_PATH)), 0)
    _checked(_libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))), "prctl")
    _call(_LANDLOCK_RESTRICT, rules, 0)


def _checked(result: int, doing: str) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{doing}: {os.strerror(ctypes.get_errno())}")
    return result


def _call(number: int, *arguments: int | bytes | None) -> int:
    wide = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    return _checked(_libc.syscall(ctypes.c_long(number), *wide), f"system call {number}")


def _unshare(what: int) -> None:
    """Root needs no user namespace, and in one would lose the use of other users' files."""
    if _libc.unshare(what) == 0:
        return
    user, group = os.geteuid(), os.getegid()
    _checked(_libc.unshare(what | _NEW_USERS), "unshare")
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    names = map(os.fsencode, (source, target, kind))
    _checked(_libc.mount(*names, ctypes.c_ulong(flags), options.encode() or None), target)


def _set_read_only(path: str, is_read_only: bool, flags: int = 0) -> None:
    change = struct.pack("4Q", is_read_only, not is_read_only, 0, 0)
    _call(_MOUNT_SETATTR, _AT_CWD, os.fsencode(path), flags, change, len(change))


def _handle(path: str) -> str:
    """A name for what is there now: later mounts do not hide it, and it needs no escaping."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def _from_octal(match: re.Match[bytes]) -> bytes:
    return bytes([int(match[1], 8)])


def _can_write(folder: str) -> bool:
    path = os.path.join(folder, f".torchpace-{os.getpid()}")
    try:
        os.mkdir(path)
    except OSError:
        return False
    os.rmdir(path)
    return True


if __name__ == "__main__":
    main()
