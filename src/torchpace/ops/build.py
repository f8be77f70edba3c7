"""`python -m torchpace.ops.build PATH...` compiles the modules that these files are named after.

It keeps each at its path, and prints it. Several such processes share out one list by its locks.
"""

import contextlib
import sys
from pathlib import Path

import filelock

from torchpace.ops.manifest import read_module


def build(path: Path, wait_s: float) -> bytes:
    """Raises `filelock.Timeout` if another process is at it for longer than `wait_s`."""
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(f"{path}.lock", timeout=wait_s))
        except filelock.Timeout:
            raise
        except (OSError, NotImplementedError):
            pass  # with no locks here, each process compiles for itself
        if found := read_module(path):
            return found.to_bytes()
        from torchpace.ops.compiler import compile_module

        with contextlib.redirect_stdout(sys.stderr):
            data = compile_module(path.name.partition("-")[0]).to_bytes()
        with contextlib.suppress(OSError):  # a reader knows a part of it by the checksum
            path.write_bytes(data)
        return data


def main(paths: list[Path]) -> None:
    taken = []
    for path in paths:
        try:
            sys.stdout.buffer.write(build(path, wait_s=0))
        except filelock.Timeout:
            taken.append(path)
    for path in taken:
        sys.stdout.buffer.write(build(path, wait_s=-1))


if __name__ == "__main__":
    main([*map(Path, sys.argv[1:])])
