"""The CPUs that this process may really use: its affinity, and its cgroup's quota."""

from __future__ import annotations

import math
import os
import sys
from pathlib import Path
from typing import Sequence


def available_cores() -> int:
    """How many threads can run at once without waiting or being throttled. At least 1."""
    return within_quota(len(allowed_cpus()))


def within_quota(cores: int) -> int:
    quota = cpu_quota()
    # Rounded down: a team of threads that overdraws the quota is stopped as a whole.
    return cores if quota is None else max(1, min(cores, math.floor(quota + 0.05)))


def allowed_cpus() -> list[int]:
    """The numbers of the logical CPUs that the calling thread may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return _windows_affinity() or list(range(os.cpu_count() or 1))


def physical_cores(cpus: Sequence[int], root: Path = Path("/")) -> int:
    """How many cores there are behind these logical CPUs."""
    folder = root / "sys/devices/system/cpu"
    siblings = {read_setting(folder / f"cpu{cpu}/topology/thread_siblings_list") for cpu in cpus}
    if "" not in siblings:
        return len(siblings)
    import psutil

    logical = os.cpu_count() or 1
    return math.ceil(len(cpus) * (psutil.cpu_count(logical=False) or logical) / logical)


def cpu_quota(root: Path = Path("/")) -> float | None:
    """The tightest cgroup limit above this process, in cores; None when there is none."""
    mount = root / "sys/fs/cgroup"
    groups = {mount, mount / "cpu"}  # in a container, the mount itself is our group
    for line in read_setting(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            top = mount / "cpu" if controllers else mount
            group = Path(path.lstrip("/"))
            groups.update(top / ancestor for ancestor in (group, *group.parents))
    return min((quota for quota in map(_quota_of, groups) if quota), default=None)


def read_setting(path: Path) -> str:
    """A file of /proc or /sys; empty where the system has none, or keeps it from us."""
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


def _quota_of(group: Path) -> float | None:
    quota_us, period_us = read_setting(group / "cpu.max").split() or (
        read_setting(group / "cpu.cfs_quota_us"),
        read_setting(group / "cpu.cfs_period_us"),
    )
    # Version 2 spells "no limit" as "max", and version 1 as "-1".
    return int(quota_us) / int(period_us) if quota_us.isdigit() else None


def _windows_affinity() -> list[int]:
    """Empty unless the process is confined: a mask tells only of one group of 64 CPUs."""
    if sys.platform != "win32":
        return []
    import ctypes

    this_process, ours, everyones = ctypes.c_void_p(-1), ctypes.c_size_t(), ctypes.c_size_t()
    ctypes.windll.kernel32.GetProcessAffinityMask(
        this_process, ctypes.byref(ours), ctypes.byref(everyones)
    )
    confined = ours.value != everyones.value
    return [cpu for cpu in range(64) if confined and ours.value >> cpu & 1]
