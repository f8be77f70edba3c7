"""Physical cores and memory nodes, and how to divide them among processes."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Iterable, NamedTuple, Sequence

from torchpace.machine.cores import read_setting


class Core(NamedTuple):
    """In sorted order, cores that share a memory node or a last-level cache are neighbours."""

    node: int
    cache: int
    cpus: tuple[int, ...]  # its hardware threads
    kind: str = ""  # differs between fast and slow cores; "?" where we cannot tell


def physical_cores(cpus: Iterable[int], root: Path = Path("/")) -> list[Core]:
    """The cores behind these logical CPUs, in sorted order."""
    cpus, devices = set(cpus), root / "sys/devices"
    if not (devices / "system/cpu").is_dir():
        return _cores_by_count(sorted(cpus))
    nodes = {
        cpu: int(folder.name[4:])
        for folder in devices.glob("system/node/node[0-9]*")
        for cpu in _cpu_list(folder / "cpulist")
    }
    slow = _cpu_list(devices / "cpu_atom/cpus")
    cores = set()
    for cpu in cpus:
        folder = devices / f"system/cpu/cpu{cpu}"
        siblings = cpus.intersection(_cpu_list(folder / "topology/thread_siblings_list")) | {cpu}
        cache = min(_cpu_list(folder / "cache/index3/shared_cpu_list"), default=0)
        kind = "atom" if cpu in slow else read_setting(folder / "cpu_capacity")
        cores.add(Core(nodes.get(cpu, 0), cache, tuple(sorted(siblings)), kind))
    return sorted(cores)


def divide(cores: Sequence[Core], processes: int) -> list[list[int]]:
    """The logical CPUs of each process; empty if there are too few cores, or unequal ones.

    No two share a core. Each stays within one node, unless that would cost it a core.
    """
    kinds = {core.kind for core in cores}
    if len(cores) < processes or len(kinds) > 1 or "?" in kinds:
        return []
    numbers = sorted({core.node for core in cores})
    nodes = [[core for core in cores if core.node == number] for number in numbers]
    tenants = [0] * len(nodes)
    for _ in range(processes):
        roomiest = max(range(len(nodes)), key=lambda node: len(nodes[node]) / (tenants[node] + 1))
        tenants[roomiest] += 1
    parts = [part for node, count in zip(nodes, tenants) for part in _split(node, count)]
    if min(map(len, parts)) < len(cores) // processes:
        parts = _split(cores, processes)
    return [sorted(cpu for core in part for cpu in core.cpus) for part in parts]


def _split(cores: Sequence[Core], count: int) -> list[Sequence[Core]]:
    return [cores[len(cores) * n // count : len(cores) * (n + 1) // count] for n in range(count)]


def _cpu_list(path: Path) -> list[int]:
    """Linux writes these as in "0-3,8"."""
    spans = [span.split("-") for span in read_setting(path).split(",") if span]
    return [cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)]


def _cores_by_count(cpus: list[int]) -> list[Core]:
    """Windows numbers a core's threads together, and a node's cores together."""
    import psutil

    logical = os.cpu_count() or 1
    physical = psutil.cpu_count(logical=False) or logical
    # Past 64 CPUs an affinity covers only one group of them.
    is_known = sys.platform == "win32" and logical % physical == 0 and logical <= 64
    threads: dict[int, list[int]] = {}
    for cpu in cpus:
        threads.setdefault(cpu * physical // logical, []).append(cpu)
    return [Core(0, 0, tuple(core), "" if is_known else "?") for core in threads.values()]
