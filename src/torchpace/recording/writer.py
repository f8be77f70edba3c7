"""Appends records to one process's file. Standard library only."""

from __future__ import annotations

import json
import os
import time
from typing import Any, Iterable

from torchpace.recording.schema import SUFFIX


class Writer:
    """Holds no descriptor between writes, so forks and scripts that close them all are safe."""

    def __init__(self, folder: str, name: str = "") -> None:
        # The time keeps apart processes that are given the same pid.
        name = name or f"{os.getpid()}-{time.time_ns():x}"
        self.path = os.path.join(folder, name + SUFFIX)
        self.error: OSError | None = None

    def write(self, records: Iterable[Any]) -> None:
        """The first failure ends the file: whatever followed a torn line could not be read."""
        lines = [
            json.dumps([type(record).__name__, vars(record)], separators=(",", ":")) + "\n"
            for record in records
        ]
        if lines and self.error is None:
            try:
                with open(self.path, "ab") as file:
                    file.write("".join(lines).encode("ascii"))
            except OSError as error:
                self.error = error
