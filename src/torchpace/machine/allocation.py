"""Who gets the cores: each process's share, which its parent hands over as it starts."""

from __future__ import annotations

import os
from typing import Mapping, NamedTuple, Sequence

from torchpace.machine.cores import allowed_cpus, physical_cores, within_quota

VARIABLE = "TORCHPACE_CPUS"


class CpuAllocation(NamedTuple):
    processes: int  # how many share the job's CPUs
    cores: int  # physical ones, for arithmetic
    cpus: int  # logical ones, for loading data

    def divided(self, processes: int) -> CpuAllocation:
        cores, cpus = (max(1, count // processes) for count in (self.cores, self.cpus))
        return CpuAllocation(self.processes * processes, cores, cpus)

    def exported(self) -> str:
        """What VARIABLE holds in the process that gets this share."""
        return ",".join(map(str, self))


def own_allocation() -> CpuAllocation:
    """This process's share, within its affinity and its cgroup's quota."""
    own = _all_of(allowed_cpus())
    if VARIABLE in os.environ:
        given = CpuAllocation(*map(int, os.environ[VARIABLE].split(",")))
    elif local_ranks(os.environ) > 1:
        # Of the whole machine: ranks that are pinned to cores have had their share already.
        given = _all_of(range(os.cpu_count() or 1)).divided(local_ranks(os.environ))
    else:
        return own
    return CpuAllocation(given.processes, min(given.cores, own.cores), min(given.cpus, own.cpus))


def local_ranks(environment: Mapping[str, str]) -> int:
    """How many ranks torchrun, or a launcher like it, runs on this machine."""
    ranks = environment.get("LOCAL_WORLD_SIZE", "")
    return int(ranks) if ranks.isdecimal() else 1


def _all_of(cpus: Sequence[int]) -> CpuAllocation:
    usable = within_quota(len(cpus))
    return CpuAllocation(1, min(physical_cores(cpus), usable), usable)
