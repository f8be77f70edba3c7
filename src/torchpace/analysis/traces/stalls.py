"""Where the host stopped to wait for the device."""

import re
from collections import defaultdict

import msgspec
import numpy as np

from torchpace.analysis.traces.calls import Calls
from torchpace.analysis.traces.groups import Groups
from torchpace.analysis.traces.stacks import CallStacks, users_location
from torchpace.analysis.traces.steps import Windows
from torchpace.trace import nesting
from torchpace.trace.kinds import Kind

BLOCKING_CALL = re.compile(r"Synchronize|Memcpy(WithStream|[DH]to[DH](_v2)?)?\Z")


class Wait(msgspec.Struct, frozen=True):
    """Blocking calls inside the steps.

    The cost is a bound: the device's later idle time, as far as the blocked time could fill it.
    """

    operator: str
    calls: int
    blocked_us: float
    cost_us: float
    file: str | None
    line: int | None


def measure_waits(calls: Calls, windows: Windows) -> list[Wait]:
    trace = calls.trace
    if not len(calls.work):
        return []
    # An "asynchronous" copy to pageable memory waits for all that is ahead of it in the stream.
    copies = trace.of_kind(Kind.MEMCPY)
    readbacks = calls.origin[copies[trace.is_named(copies, lambda name: "-> Pageable" in name)]]
    blocking = calls.runtime[trace.is_named(calls.runtime, BLOCKING_CALL.search)]
    blocking = np.r_[blocking, readbacks[~np.isin(readbacks, blocking)]]
    blocking = blocking[windows.holding_calls(calls, blocking) >= 0]
    # The profiler synchronizes as it stops, after the last launch.
    blocking = blocking[trace.start[blocking] <= trace.start[calls.origin[calls.work]].max()]
    if not len(blocking):
        return []
    blocking = blocking[np.argsort(trace.end[blocking], kind="stable")]

    returned = trace.end[blocking]
    until = np.maximum(np.append(returned[1:], windows.end[-1]), returned)
    idle = until - returned - calls.covered_by(calls.work).within(returned, until)
    cost = _costs(trace.duration(blocking).tolist(), idle.tolist())

    is_root = np.zeros(len(trace.start), bool)
    is_root[calls.aten_roots] = True
    root = nesting.nearest(calls.parent, is_root, blocking)
    site = np.where(root >= 0, root, blocking)
    is_first = np.zeros(len(site), bool)
    is_first[np.unique(site, return_index=True)[1]] = True
    stacks = CallStacks(calls)
    groups = Groups(trace.name[site], stacks.numbers(site))
    examples = groups.example(site)
    figures = [groups.sum(each) for each in (is_first, trace.duration(blocking), cost)]
    totals: dict[tuple, np.ndarray] = defaultdict(lambda: np.zeros(3))
    for span, frames, row in zip(examples, stacks.frames(examples), np.transpose(figures)):
        totals[(trace.name_of(span), *(users_location(frames) or (None, None)))] += row
    waits = [
        Wait(operator, int(count), float(blocked) / 1000, float(cost) / 1000, file, line)
        for (operator, file, line), (count, blocked, cost) in totals.items()
    ]
    return sorted(waits, key=lambda wait: -wait.cost_us)


def _costs(blocked: list[int], idle_after: list[int]) -> np.ndarray:
    """Unblocked, the host would have been ahead, and each idle spell would use that lead up."""
    costs = np.zeros(len(blocked))
    lead = culprit = 0
    for wait, (gained, idle) in enumerate(zip(blocked, idle_after)):
        culprit = wait if gained >= min(lead, blocked[culprit]) else culprit
        saved = min(lead + gained, idle)
        costs[culprit] += saved
        lead += gained - saved
    return costs


def pageable_upload_us(calls: Calls, windows: Windows) -> float:
    """Time inside the steps spent on copies to the device from memory that is not pinned."""
    copies = calls.trace.of_kind(Kind.MEMCPY)
    uploads = copies[calls.trace.is_named(copies, lambda name: "Pageable ->" in name)]
    return int(calls.covered_by(uploads).within(windows.start, windows.end).sum()) / 1000
