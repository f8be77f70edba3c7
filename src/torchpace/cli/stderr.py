"""Our words go to stderr. If that is closed or full they are lost, and nothing else is."""

import contextlib
import os
import sys
from typing import Any, TextIO


class _Lossy:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with contextlib.suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with contextlib.suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def make_stderr_safe() -> None:
    """Python has None for a stderr that was closed, and `print` then takes stdout."""
    sys.stderr = _Lossy(sys.stderr or open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115


def say(message: str) -> None:
    print(f"torchpace: {message}", file=sys.stderr)
