"""One batch, from its keys to its outcome."""

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True, eq=False)
class Job:
    number: int
    keys: Any
    seed: int
    done: bool = False
    batch: Any = None
    error: Any = None  # an exception, or torch's `ExceptionWrapper` from another process
    wall_s: float = 0.0
    cpu_s: float = 0.0
    pinning: Any = None  # a future of the pinned batch
