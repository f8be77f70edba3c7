"""How busy each device was."""

import msgspec
import numpy as np

from torchpace.analysis.traces.calls import Calls
from torchpace.analysis.traces.steps import Windows
from torchpace.analysis.traces.tensor_cores import could_use_tensor_cores
from torchpace.trace import nesting
from torchpace.trace.columns import Trace
from torchpace.trace.kinds import Kind


class GpuSummary(msgspec.Struct, frozen=True):
    """Shares run from 0 to 1, over the steps; null where the trace does not say."""

    id: str
    name: str
    memory_bytes: int | None
    compute_capability: str | None
    utilization: float | None
    sm_efficiency: float | None
    occupancy: float | None
    tensor_core_share: float | None


class DeviceTime(msgspec.Struct, frozen=True):
    """The whole trace, from its first piece of device work to its last."""

    span_us: float
    idle_us: float
    compute_us: float
    non_compute_us: float
    communication_us: float
    communication_overlap_share: float | None


def device_ids(trace: Trace, work: np.ndarray) -> dict[str, np.ndarray]:
    """The given work, split by device."""
    pids = np.array([lane.pid for lane in trace.lanes])
    lanes = trace.lane[work]
    used = sorted(set(pids[np.flatnonzero(np.bincount(lanes))].tolist()))
    return {pid: work[(pids == pid)[lanes]] for pid in used}


def measure_gpus(calls: Calls, windows: Windows) -> list[GpuSummary]:
    trace = calls.trace
    first, last = windows.start[0], windows.end[-1]
    is_kernel = trace.is_kind(Kind.KERNEL, Kind.COLLECTIVE_KERNEL)
    tensor_core_kernels = device_ids(trace, calls.tensor_core_kernels)
    gpus = []
    for pid, work in device_ids(trace, calls.work).items():
        kernels = work[is_kernel[work]]
        start, end = trace.start[kernels].clip(first, last), trace.end[kernels].clip(first, last)
        blocks = launch_figure(trace, kernels, "blocks_per_sm")
        occupancy = launch_figure(trace, kernels, "occupancy_percent") / 100
        has_occupancy = ~np.isnan(occupancy)
        device = trace.device(int(pid) if pid.isdecimal() else -1)
        gpus.append(
            GpuSummary(
                pid,
                device.name,
                device.memory_bytes,
                None if device.major is None else f"{device.major}.{device.minor}",
                _share(calls.covered_by(kernels).within(first, last), last - first),
                _share(_sm_time(start, end, blocks), last - first) if (blocks > 0).any() else None,
                _share(np.nansum(occupancy * (end - start)), (end - start)[has_occupancy].sum()),
                _share(
                    trace.duration(tensor_core_kernels.get(pid, kernels[:0])).sum(),
                    trace.duration(kernels).sum(),
                ),
            )
        )
    return gpus


def launch_figure(trace: Trace, kernels: np.ndarray, field: str) -> np.ndarray:
    """NaN where it is missing, or negative through a fault of the profiler."""
    values = np.array([getattr(work, field) for work in trace.work], float)
    values[~((values >= 0) & (values < 1e12))] = np.nan
    return values[trace.detail[kernels]]


def _sm_time(start: np.ndarray, end: np.ndarray, blocks_per_sm: np.ndarray) -> float:
    filled = np.nan_to_num(blocks_per_sm).clip(0, 1)
    times = np.concatenate([start, end])
    order = np.argsort(times, kind="stable")
    level = np.cumsum(np.concatenate([filled, -filled])[order]).clip(0, 1)
    return float((level[:-1] * np.diff(times[order])).sum())


def measure_device_time(calls: Calls) -> DeviceTime | None:
    if not len(calls.work):
        return None
    busy = calls.covered_by(calls.work)
    compute, communication = calls.busy(Kind.KERNEL), calls.busy(Kind.COLLECTIVE_KERNEL)
    span = int(busy.end[-1] - busy.start[0])
    return DeviceTime(
        span / 1000,
        (span - busy.total()) / 1000,
        compute.total() / 1000,
        (busy.total() - compute.total()) / 1000,
        communication.total() / 1000,
        _share(compute.within(*communication).sum(), communication.total()),
    )


def tensor_core_eligible_share(calls: Calls) -> float | None:
    """Of kernel time, the part launched by operators that have a Tensor Core form."""
    trace, kernels = calls.trace, calls.kernels
    if not len(kernels) or not len(calls.operators):
        return None
    is_eligible = np.zeros(len(trace.start), bool)
    is_eligible[calls.operators] = trace.is_named(calls.operators, could_use_tensor_cores)
    eligible = kernels[nesting.nearest(calls.parent, is_eligible, calls.origin[kernels]) >= 0]
    return _share(trace.duration(eligible).sum(), trace.duration(kernels).sum())


def _share(part: float | np.ndarray, whole: float) -> float | None:
    return float(part / whole) if whole > 0 else None
