"""`python -m torchpace.ops.build MODULE PATH` keeps a compiled module at PATH, and prints it."""

import contextlib
import sys
from pathlib import Path

import filelock

from torchpace.ops.manifest import read_module


def build(name: str, path: Path) -> bytes:
    with contextlib.ExitStack() as held:
        # Workers start together, and one compiles. With no locks here, each does so for itself.
        with contextlib.suppress(OSError, NotImplementedError):
            held.enter_context(filelock.FileLock(f"{path}.lock"))
        if found := read_module(path):
            return found.to_bytes()
        from torchpace.ops.compiler import compile_module

        with contextlib.redirect_stdout(sys.stderr):
            data = compile_module(name).to_bytes()
        with contextlib.suppress(OSError):  # a reader knows a part of it by the checksum
            path.write_bytes(data)
        return data


if __name__ == "__main__":
    sys.stdout.buffer.write(build(sys.argv[1], Path(sys.argv[2])))
