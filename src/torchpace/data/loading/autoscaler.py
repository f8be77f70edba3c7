"""How many workers a loader needs, from what its batches and the steps between them cost."""

import statistics
import time
from collections import deque
from collections.abc import Callable

import psutil

from torchpace.machine.allocation import own_allocation
from torchpace.machine.cores import allowed_cpus

_RECEIVING_S = 0.3e-3  # what taking a batch from a worker costs the training process
_MOST_CORES = 48
_FIRST_COUNT, _MOST_WAITING = 2, 32
_RECENT = 7
_HEADROOM = 1.5


def cores_for_loading() -> int:
    return min(own_allocation().cpus, _MOST_CORES)


class WorkerAutoscaler:
    """`count` only ever rises: an idle worker costs no time."""

    def __init__(self, cores: int) -> None:
        self.cores, self.count = cores, min(cores, _FIRST_COUNT)
        self._start_s = 0.0  # of one worker
        self._wall_s: deque[float] = deque(maxlen=_RECENT)
        self._cpu_s: deque[float] = deque(maxlen=_RECENT)
        self._step_s: deque[float] = deque([0.0], maxlen=_RECENT)
        self._idle_mark: tuple[float, float] | None = None

    def note_start(self, seconds: float) -> None:
        self._start_s = seconds / self.count

    def note_batch(self, wall_s: float, cpu_s: float) -> None:
        self._wall_s.append(wall_s)
        self._cpu_s.append(cpu_s)

    def note_step(self, seconds: float) -> None:
        self._step_s.append(seconds)

    def grow(self, batches_left: int, most_that_fit: Callable[[], int]) -> bool:
        """Raise `count` if starting a larger set of workers would end the epoch sooner."""
        batch_s = statistics.median_low(self._wall_s)
        step_s = statistics.median(self._step_s) + _RECEIVING_S

        def rest_of_epoch_s(count: int) -> float:
            # While one set finishes and the next begins, nobody makes a batch.
            restart_s = count * self._start_s + batch_s if count > self.count else 0
            return _HEADROOM * restart_s + batches_left * max(_HEADROOM * batch_s / count, step_s)

        best = min(range(self.count, max(self.count, self._most_useful()) + 1), key=rest_of_epoch_s)
        if best > self.count:
            best = min(best, most_that_fit())
        if best <= self.count or rest_of_epoch_s(best) >= rest_of_epoch_s(self.count):
            return False
        self.count, self._idle_mark = best, None
        return True

    def _most_useful(self) -> int:
        """More than the cores only for samples that mostly wait, on a disk or a network."""
        busy = max(sum(self._cpu_s) / max(sum(self._wall_s), 1e-9), 1e-3)
        # Workers that queue for a core look like workers that wait, but leave no core idle.
        if busy < 0.4 and self.idle_cores() > 0.4:
            return max(self.cores, min(round(self.cores / busy), _MOST_WAITING))
        return self.cores

    def idle_cores(self) -> float:
        """Since the last answer; 0 the first time."""
        now = time.perf_counter()
        try:
            times = psutil.cpu_times(percpu=True)
        except OSError:  # no /proc
            return 0.0
        ours = [times[cpu] for cpu in allowed_cpus() if cpu < len(times)]
        idle_s = sum(cpu.idle + getattr(cpu, "iowait", 0.0) for cpu in ours)
        before, self._idle_mark = self._idle_mark, (now, idle_s)
        return (idle_s - before[1]) / (now - before[0]) if before else 0.0
