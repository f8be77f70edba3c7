"""Every collective call of one worker."""

import re
from typing import NamedTuple

import numpy as np

from torchpace.analysis.traces import shapes
from torchpace.analysis.traces.calls import Calls
from torchpace.analysis.traces.steps import Windows
from torchpace.trace.kinds import Kind


class Collective(NamedTuple):
    name: str
    group: str  # the process group, where the trace names it
    step: str | None  # None outside of the kept steps
    duration_us: float
    size_bytes: int | None


def find_collectives(calls: Calls, windows: Windows) -> list[Collective]:
    """In the order of their calls. Each is a kernel, or a host span that launched none."""
    trace = calls.trace
    kernels = trace.of_kind(Kind.COLLECTIVE_KERNEL)
    host = calls.enclosing(calls.origin[kernels], Kind.COLLECTIVE)
    hosts = trace.of_kind(Kind.COLLECTIVE)
    if len(kernels):  # then an nccl: span is only the time that it took to queue one
        hosts = hosts[~trace.is_named(hosts, re.compile(r"[nxh]ccl:").match)]
    spans, host = np.r_[kernels, hosts], np.r_[host, hosts]
    operator = np.r_[calls.operator_of(kernels), hosts]
    origin = np.r_[calls.origin[kernels], hosts]
    called_at = trace.start[np.where(origin >= 0, origin, spans)]
    step = np.where(origin >= 0, windows.holding(called_at, called_at), -1)

    # The name, group and size follow from these, and a run has few distinct combinations.
    keys = np.transpose(
        [
            trace.name[spans],
            np.where(trace.kind[spans] == Kind.COLLECTIVE, -1, trace.detail[spans]),
            np.where(operator >= 0, trace.name[operator], -1),
            np.where(operator >= 0, trace.detail[operator], 0),
            host >= 0,
        ]
    )
    described: dict[tuple[int, ...], tuple[str, str, int | None]] = {}
    step_names = [*windows.names, None]
    found = []
    order = np.argsort(called_at, kind="stable")
    for key, held_by, duration in zip(
        map(tuple, keys[order].tolist()),
        step[order].tolist(),
        trace.duration(spans[order]).tolist(),
    ):
        if key not in described:
            described[key] = _describe(calls, *key)
        name, group, size = described[key]
        found.append(Collective(name, group, step_names[held_by], duration / 1000, size))
    return found


def _describe(
    calls: Calls, own_name: int, work: int, operator_name: int, inputs: int, has_host_span: int
) -> tuple[str, str, int | None]:
    trace = calls.trace
    name = trace.names[operator_name if operator_name >= 0 else own_name]
    size = shapes.input_bytes(trace.inputs[inputs])
    if work < 0:
        return name, "", size
    kernel = trace.work[work]
    if kernel.elements and (element_bytes := shapes.element_bytes(kernel.dtype)):
        size = kernel.elements * element_bytes
    if not has_host_span and (kernel.collective or name == "record_param_comms"):
        name = f"nccl:{kernel.collective}" if kernel.collective else trace.names[own_name]
    return name, str(kernel.group), size
