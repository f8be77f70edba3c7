"""Has Linux confine this process, then becomes the trial's command. Run as a script:

    python -I -S linux_sandbox.py '{"mode": "overlay", "layers": ..., "writable": [...]}' COMMAND...

Standard library only. It prints what the system could not confine, and runs nothing, if no command
is given. A failure to confine the files always ends it before the command starts.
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
    has_network = True
    try:
        if spec["mode"] == "overlay":
            _unshare(_NEW_MOUNTS)
            _overlay_everything(spec["layers"], spec["writable"])
        with contextlib.suppress(OSError):
            _unshare(_NEW_NETWORK)
            has_network = False
            with socket.socket() as control:
                request = struct.pack("16sH22x", b"lo", _UP_LOOPBACK_RUNNING)
                fcntl.ioctl(control, _SET_INTERFACE_FLAGS, request)
        if spec["mode"] == "landlock":
            _landlock(spec["writable"])
        if has_network and spec.get("needs_no_network"):
            raise OSError("the network could not be cut off")
    except OSError as error:
        sys.exit(f"torchpace: cannot confine the trial: {error}")
    if command:
        os.execvp(command[0], command)
    print("network" if has_network else "")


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


def _overlay_everything(layers: str, writable: list[str]) -> None:
    """All becomes read-only. Then folders are covered by layers that take their writes."""
    directory = os.getcwd()
    _mount("none", "/", flags=_RECURSIVE | _PRIVATE)  # first: nothing below reaches the host
    with open("/proc/self/mounts", "rb") as file:
        escaped = [line.split()[1] for line in file]
    mounts = [os.fsdecode(re.sub(rb"\\(\d{3})", _from_octal, path)) for path in escaped]
    _set_read_only("/", True, _AT_RECURSIVE)
    _set_read_only("/proc", False)
    for path in (layers, *writable):
        _mount(path, path, flags=_BIND)
        _set_read_only(path, False)
    kept = {path: _handle(path) for path in writable}
    on_disk, here = _handle(layers), _handle(directory)
    os.mkdir(f"{on_disk}/memory")
    _mount("tmpfs", f"{on_disk}/memory", "tmpfs")
    in_memory = _handle(f"{on_disk}/memory")
    for folder in _whole_folders("/", mounts)[:_MOST_OVERLAYS]:
        with contextlib.suppress(OSError):  # then it stays read-only
            _cover(folder, _handle(folder), on_disk)
    with contextlib.suppress(OSError):
        _cover("/dev/shm", _handle("/dev/shm"), in_memory)
    if not _can_write("/dev/shm"):
        _mount("tmpfs", "/dev/shm", "tmpfs")
    # A layer cannot copy up a parent folder that belongs to someone else.
    if not _can_write(directory):
        _cover(directory, here, on_disk)
    for path, handle in kept.items():
        _mount(handle, path, flags=_BIND)
    os.chdir(directory)


def _from_octal(match: re.Match[bytes]) -> bytes:
    return bytes([int(match[1], 8)])


def _whole_folders(folder: str, mounts: list[str]) -> list[str]:
    """The largest with no other mount inside, which a layer would hide."""
    if folder in _NOT_FILES:
        return []
    if not any(mount != folder and mount.startswith(os.path.join(folder, "")) for mount in mounts):
        return [folder]
    try:
        inside = [each.path for each in os.scandir(folder) if each.is_dir(follow_symlinks=False)]
    except OSError:
        return []
    nested = [_whole_folders(path, mounts) for path in inside]
    return [path for paths in sorted(nested, key=len) for path in paths]


def _cover(folder: str, lower: str, layers: str) -> None:
    upper, work = (f"{layers}/{name}{len(os.listdir(layers))}" for name in ("upper", "work"))
    os.mkdir(upper)
    os.mkdir(work)
    options = f"lowerdir={lower},upperdir={upper},workdir={work},userxattr"
    _mount("overlay", folder, "overlay", options=options)


def _can_write(folder: str) -> bool:
    path = os.path.join(folder, f".torchpace-{os.getpid()}")
    try:
        os.mkdir(path)
    except OSError:
        return False
    os.rmdir(path)
    return True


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


if __name__ == "__main__":
    main()
