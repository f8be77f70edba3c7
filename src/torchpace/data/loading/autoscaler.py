"""How many workers a loader needs, from what its batches and the steps between them cost."""

import math
import statistics
import time
from collections import deque

import psutil

from torchpace.machine.allocation import own_allocation
from torchpace.machine.cores import allowed_cpus

# A batch that costs less than this to make costs more to fetch from a worker.
HAND_OVER_S = {"threads": 1e-3, "processes": 0.4e-3}
_MOST_CORES = 48  # Windows cannot wait on more than about 60 pipes
_RECENT = 7
_HEADROOM = 1.5
_IDLE_WINDOW_S = 0.04


def cores_for_loading() -> int:
    return min(own_allocation().cpus, _MOST_CORES)


def most_workers(cores: int) -> int:
    """Beyond the cores, for samples that mostly wait on a disk or a network."""
    return max(cores, min(32, 16 * cores))


class WorkerAutoscaler:
    def __init__(self, cores: int) -> None:
        self.cores, self.total_s = cores, 0.0
        self._wall_s: deque[float] = deque(maxlen=_RECENT)
        self._cpu_s: deque[float] = deque(maxlen=_RECENT)
        self._step_s: deque[float] = deque([0.0], maxlen=_RECENT)
        self._idle_mark: tuple[float, float] | None = None

    def note_batch(self, wall_s: float, cpu_s: float) -> None:
        self.total_s += wall_s
        self._wall_s.append(wall_s)
        self._cpu_s.append(cpu_s)

    def note_step(self, seconds: float) -> None:
        self._step_s.append(seconds)

    @property
    def batch_s(self) -> float:
        return statistics.median_low(self._wall_s) if self._wall_s else 0.0

    def wanted(self, kind: str, now: int) -> int:
        """Workers are never fewer than `now`, unless none: an idle one costs no time."""
        if not self._wall_s:
            return now
        batch_s, hand_over_s = self.batch_s, HAND_OVER_S[kind]
        busy = max(sum(self._cpu_s) / max(sum(self._wall_s), 1e-9), 1e-3)
        waits = busy < 0.4
        if batch_s < (hand_over_s if now else 1.5 * hand_over_s):
            return 0
        needed = math.ceil(_HEADROOM * batch_s / max(statistics.median(self._step_s), hand_over_s))
        if self.cores == 1 and busy > 0.9:
            return 0
        room = self.cores
        # Workers that queue for a core look like workers that wait, but leave no core idle.
        if waits and needed > max(now, self.cores) and self.idle_cores() > 0.4:
            room = min(round(self.cores / busy), most_workers(self.cores))
        return max(now, min(needed, room))

    def idle_cores(self) -> float:
        """Since the last answer; 0 until there has been time to tell."""
        now = time.perf_counter()
        if self._idle_mark and now - self._idle_mark[0] < _IDLE_WINDOW_S:
            return 0.0
        try:
            times = psutil.cpu_times(percpu=True)
        except OSError:  # no /proc
            return 0.0
        ours = [times[cpu] for cpu in allowed_cpus() if cpu < len(times)]
        idle_s = sum(cpu.idle + getattr(cpu, "iowait", 0.0) for cpu in ours)
        before, self._idle_mark = self._idle_mark, (now, idle_s)
        return (idle_s - before[1]) / (now - before[0]) if before else 0.0
