"""Appends records to one process's file. Standard library only."""

from __future__ import annotations

import json
import os
import time
from typing import Any, Iterable

from torchpace.recording.schema import SUFFIX

_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


class Writer:
    """Keeps its file open, because running out of descriptors is a crash that we must explain."""

    def __init__(self, folder: str, name: str = "") -> None:
        # The time keeps apart processes that are given the same pid.
        name = name or f"{os.getpid()}-{time.time_ns():x}"
        self.path = os.path.join(folder, name + SUFFIX)
        self.error: OSError | None = None
        self._descriptor = -1

    def write(self, records: Iterable[Any]) -> None:
        """The first failure ends the file: whatever followed a torn line could not be read."""
        data = "".join(
            json.dumps([type(record).__name__, vars(record)], separators=(",", ":")) + "\n"
            for record in records
        ).encode("ascii")
        try:
            while data and self.error is None:
                if not self._is_open():
                    self._descriptor = os.open(self.path, _FLAGS, 0o666)
                    self._identity = os.fstat(self._descriptor)
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            self.error = error

    def close(self) -> None:
        if self._is_open():
            os.close(self._descriptor)
        self._descriptor = -1

    def _is_open(self) -> bool:
        """A script may close every descriptor, and get our number for a file of its own."""
        try:
            return os.path.samestat(os.fstat(self._descriptor), self._identity)
        except OSError:
            return False
