"""Where a process waits for `tune`: once it has started up, and when its trial is over.

Several trials start up side by side, and then run one at a time to be timed.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from pathlib import Path
from typing import Callable

from torchpace.tune.trial import records
from torchpace.tune.trial.clock import clock_of
from torchpace.tune.trial.records import TrialConfig

_LOOK_S = 0.02


class Barrier:
    def __init__(self, config: TrialConfig) -> None:
        self.on_arrival: list[Callable[[], object]] = []
        self.passed_at: float | None = None
        self.now = clock_of(config.folder)
        self._config = config

    def pass_through(self) -> None:
        if self.passed_at is not None:
            return
        for callback in self.on_arrival:
            callback()
        self._signal(records.WAITING)
        while not self._is_told(records.GO):
            time.sleep(_LOOK_S)
        self.passed_at = self.now()

    def halt_if_told(self) -> None:
        """For ever: no `finally` or exit handler may save a half-trained model."""
        if self._is_told(records.STOP):
            self._signal(records.HALTED)
            while True:
                with contextlib.suppress(BaseException):
                    time.sleep(1)
                self._leave_if_alone()

    def _is_told(self, word: str) -> bool:
        self._leave_if_alone()
        return os.path.exists(os.path.join(self._config.folder, word))

    def _signal(self, suffix: str) -> None:
        Path(self._config.folder, f"{os.getpid()}{suffix}").touch()

    def _leave_if_alone(self) -> None:
        if sys.platform != "win32":  # where a job object sees to it
            try:
                os.kill(self._config.tuner, 0)
            except ProcessLookupError:
                os._exit(1)
