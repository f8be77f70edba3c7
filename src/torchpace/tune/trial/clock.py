"""A trial's time, which stands still while `tune` has it suspended for another's turn."""

from __future__ import annotations

import mmap
import os
from time import perf_counter
from typing import Callable

from torchpace.tune.trial import records


def clock_of(folder: str) -> Callable[[], float]:
    with open(os.path.join(folder, records.SUSPENDED_S), "rb") as file:
        suspended_s = memoryview(mmap.mmap(file.fileno(), 8, access=mmap.ACCESS_READ)).cast("d")

    def now() -> float:
        while True:
            before, reading = suspended_s[0], perf_counter()
            if before == suspended_s[0]:  # else it was suspended between the two
                return reading - before

    return now
