"""Kernel tables."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from torchpace.analysis.traces.calls import Calls
from torchpace.analysis.traces.gpus import launch_figure
from torchpace.analysis.traces.groups import Groups, Row, pick, ratio, rows
from torchpace.trace.batch import numbering


class Kernel(msgspec.Struct, frozen=True):
    """Over the whole trace. Blocks per SM and occupancy are means weighted by duration."""

    name: str
    calls: int
    total_us: float
    mean_us: float
    max_us: float
    min_us: float
    tensor_cores: bool
    blocks_per_sm: float | None
    occupancy: float | None


class KernelByOperator(Kernel, frozen=True):
    operator: str
    grid: str
    block: str
    registers: int | None
    shared_memory_bytes: int | None


def kernels_by_name(calls: Calls, kernels: np.ndarray) -> list[Kernel]:
    return _table(Kernel, calls, kernels, Groups(calls.trace.name[kernels]))


def kernels_by_operator(calls: Calls) -> list[KernelByOperator]:
    trace, kernels = calls.trace, calls.kernels
    operator = calls.operator_of(kernels)
    launches = numbering()
    launch = np.array([launches[work[:4]] for work in trace.work], np.int64)[trace.detail[kernels]]
    groups = Groups(trace.name[kernels], np.where(operator < 0, -1, trace.name[operator]), launch)
    work = pick(trace.work, groups.example(trace.detail[kernels]))
    return _table(
        KernelByOperator,
        calls,
        kernels,
        groups,
        [trace.name_of(span) for span in groups.example(operator)],
        [" x ".join(map(str, each.grid)) for each in work],
        [" x ".join(map(str, each.block)) for each in work],
        [each.registers for each in work],
        [each.shared_bytes for each in work],
    )


def _table(
    make: Callable[..., Row], calls: Calls, kernels: np.ndarray, groups: Groups, *more: list[Any]
) -> list[Row]:
    trace = calls.trace
    duration = trace.duration(kernels)
    total = groups.sum(duration)

    def weighted_mean(field: str) -> np.ndarray:
        values = launch_figure(trace, kernels, field)
        return ratio(
            groups.sum(np.nan_to_num(values) * duration), groups.sum(~np.isnan(values) * duration)
        )

    names = groups.example(trace.name[kernels])
    return rows(
        make,
        pick(trace.names, names),
        groups.sizes(),
        total / 1000,
        total / groups.sizes() / 1000,
        groups.extreme(np.maximum, duration) / 1000,
        groups.extreme(np.minimum, duration) / 1000,
        np.bincount(trace.name[calls.tensor_core_kernels], minlength=len(trace.names))[names] > 0,
        weighted_mean("blocks_per_sm"),
        weighted_mean("occupancy_percent") / 100,
        *more,
        largest=total,
    )
