"""Put spans on one clock and in nesting order, and leave out those that cannot have happened."""

from typing import NamedTuple

import numpy as np

from torchpace.trace.kinds import Kind
from torchpace.trace.problem import TraceError

LONGEST_TRACE_US = 7 * 24 * 3600e6
SUSPECT_KERNEL_NS = 10**9
SPANS_THAT_PROVE_OVERLAP = 10


class Clock(NamedTuple):
    origin_us: float
    rounding_ns: int

    def is_plausible(self, time_us: np.ndarray) -> np.ndarray:
        is_near = np.abs(time_us - self.origin_us) < LONGEST_TRACE_US
        # Kineto writes 0 for a time that it lost; only the older profiler really starts there.
        return is_near & (time_us > 0) if self.origin_us > 1e9 else is_near

    def to_ns(self, time_us: np.ndarray) -> np.ndarray:
        return np.rint((time_us - self.origin_us) * 1000).astype(np.int64)


def clean_and_sort(columns: dict[str, np.ndarray]) -> tuple[Clock, int]:
    """Rewrite the columns in place; "end" holds durations at first. Counts what it left out."""
    count = len(columns["start"])
    start_us, duration_us = columns["start"], columns["end"]
    sample = start_us[:: count // 1000 + 1]
    sample = np.sort(sample[sample > 0])
    clock = Clock(float(sample[len(sample) // 2]) if len(sample) else 0.0, 0)
    _keep(
        columns,
        clock.is_plausible(start_us) & (duration_us >= 0) & (duration_us < LONGEST_TRACE_US),
    )
    start_us, duration_us = columns["start"], columns["end"]
    if not (columns["kind"] != Kind.OTHER).any():
        raise TraceError("holds no event with a usable time")

    has_fractions = bool((sample % 1).any())
    rounding_ns = int(np.spacing(clock.origin_us) * 1000) + 1 if has_fractions else 0
    clock = Clock(float(np.floor(start_us.min())), rounding_ns)
    columns["start"] = clock.to_ns(start_us)
    columns["end"] = columns["start"] + np.rint(duration_us * 1000).astype(np.int64)
    del start_us, duration_us

    order = _nesting_order(columns)
    for name in columns:
        columns[name] = columns[name].take(order)
    _keep(columns, ~_is_impossibly_long(columns))
    return clock, count - len(columns["start"])


def _keep(columns: dict[str, np.ndarray], is_kept: np.ndarray) -> None:
    if not is_kept.all():
        for name in columns:
            columns[name] = columns[name][is_kept]


def _nesting_order(columns: dict[str, np.ndarray]) -> np.ndarray:
    """As one lexsort would give, but the long passes run on nearly sorted or 16-bit keys."""
    start, lane = columns["start"], columns["lane"]
    order = np.argsort(start, kind="stable")
    small_lane = lane.astype(np.min_scalar_type(lane.max()))
    order = order.take(np.argsort(small_lane.take(order), kind="stable"))

    is_repeat = (np.diff(start.take(order)) == 0) & (np.diff(small_lane.take(order)) == 0)
    is_tied = np.r_[False, is_repeat] | np.r_[is_repeat, False]
    tied = order[is_tied]
    keys = (columns["kind"][tied], -columns["end"][tied], start[tied], lane[tied])
    order[is_tied] = tied[np.lexsort(keys)]
    return order


def _is_impossibly_long(columns: dict[str, np.ndarray]) -> np.ndarray:
    """Device work of over a second, during which its own stream finished much later work."""
    start, end, kind, lane = (columns[name] for name in ("start", "end", "kind", "lane"))
    is_work = (kind >= Kind.KERNEL) & (kind != Kind.OTHER)
    is_impossible = is_work & (end - start > SUSPECT_KERNEL_NS)
    if is_impossible.any():
        work = np.flatnonzero(is_work)
        suspects = np.flatnonzero(is_impossible)
        ahead = np.searchsorted(work, suspects) + SPANS_THAT_PROVE_OVERLAP
        later = work[np.minimum(ahead, len(work) - 1)]
        overlaps = (lane[later] == lane[suspects]) & (end[later] < end[suspects])
        # The profiler waits for the device before it stops, so nothing outlasts the host by much.
        host_end = end[~is_work & (kind != Kind.OTHER)].max(initial=0)
        has_waited = (kind == Kind.RUNTIME).any()
        outlasts = has_waited & (end[suspects] > 2 * host_end + SUSPECT_KERNEL_NS)
        is_impossible[suspects] = overlaps | (outlasts & (start[suspects] < host_end))
    return is_impossible
