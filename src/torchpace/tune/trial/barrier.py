"""Where a process waits for `tune`: once it has started up, and when its trial is over.

Several trials start up side by side, and then run one at a time to be timed.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import sys
import time
from pathlib import Path

from torchpace.tune.trial import records
from torchpace.tune.trial.records import TrialConfig

_LOOK_S = 0.02


class Barrier:
    def __init__(self, config: TrialConfig) -> None:
        self.passed_at: float | None = None
        self._config = config
        with open(os.path.join(config.folder, records.SUSPENDED_S), "rb") as file:
            shared = mmap.mmap(file.fileno(), 8, access=mmap.ACCESS_READ)
        self._suspended_s = memoryview(shared).cast("d")

    def now(self) -> float:
        """The trial's time, which stands still while it is suspended for another's turn."""
        while True:
            before, reading = self._suspended_s[0], time.perf_counter()
            if before == self._suspended_s[0]:  # else it was suspended between the two
                return reading - before

    def pass_through(self, *_: object, **__: object) -> None:
        if self.passed_at is None:
            self._signal(records.WAITING)
            while not self._is_told(records.GO):
                time.sleep(_LOOK_S)
            self.passed_at = self.now()

    def halt_if_told(self) -> None:
        """For ever: no `finally` or exit handler may save a half-trained model."""
        while self._is_told(records.STOP):
            with contextlib.suppress(BaseException):
                self._signal(records.HALTED)
                time.sleep(1)

    def _is_told(self, word: str) -> bool:
        if sys.platform != "win32":  # where a job object ends a trial that outlives `tune`
            try:
                os.kill(self._config.tuner, 0)
            except ProcessLookupError:
                os._exit(1)
        return os.path.exists(os.path.join(self._config.folder, word))

    def _signal(self, suffix: str) -> None:
        Path(self._config.folder, f"{os.getpid()}{suffix}").touch()
