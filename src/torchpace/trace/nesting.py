"""Trees of spans as arrays of parents, with -1 at the roots. No loop here runs once per span."""

import numpy as np

from torchpace.trace.columns import Trace

FOREVER = np.iinfo(np.int64).max


def parents(trace: Trace, spans: np.ndarray) -> np.ndarray:
    """For every span of the trace, the innermost of `spans` around it; -1 outside of `spans`.

    A span that crosses the end of another becomes its sibling, so nothing is lost.
    """
    end = np.append(trace.end[spans], FOREVER)
    needed_end = np.maximum(end[:-1] - trace.rounding_ns, trace.start[spans] + 1)
    candidate = np.arange(-1, len(spans) - 1, dtype=np.int32)
    candidate[1:][np.diff(trace.lane[spans]) != 0] = -1
    # A candidate that ends too early hands over its own candidate, skipping ever longer runs.
    searching = np.flatnonzero(end[candidate] < needed_end)
    while len(searching):
        further = candidate[candidate[searching]]
        candidate[searching] = further
        searching = searching[end[further] < needed_end[searching]]
    parent = np.full(len(trace.start), -1, np.int32)
    parent[spans] = np.append(spans, -1)[candidate]
    return parent


def nearest(parent: np.ndarray, is_wanted: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Each of `spans` if it is wanted, or else its closest wanted ancestor, or -1."""
    found = spans.copy()
    searching = np.flatnonzero((found >= 0) & ~is_wanted[found])
    while len(searching):
        above = parent[found[searching]]
        found[searching] = above
        searching = searching[(above >= 0) & ~is_wanted[above]]
    return found


def subtree_sums(parent: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each span's value plus those of all its descendants."""
    sums = values.astype(np.float64)
    spans = np.flatnonzero(sums)
    carried = sums[spans]
    # Each round lifts what is left by one level, and merges neighbours with the same parent.
    while len(spans):
        above = parent[spans]
        firsts = np.flatnonzero(np.diff(above, prepend=-2))
        spans, carried = above[firsts], np.add.reduceat(carried, firsts)
        spans, carried = spans[spans >= 0], carried[spans >= 0]
        np.add.at(sums, spans, carried)
    return sums


def depths(parent: np.ndarray) -> np.ndarray:
    depth = (parent >= 0).astype(np.int32)
    above = parent.copy()
    climbing = np.flatnonzero(depth)
    while len(climbing):
        reached = above[climbing]
        depth[climbing] += depth[reached]
        above[climbing] = further = above[reached]
        climbing = climbing[further >= 0]
    return depth


def paths(parent: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct sequences of labels from a root; also gives one node for each."""
    depth = depths(parent)
    order = np.argsort(depth, kind="stable")
    path = np.full(len(parent) + 1, -1, np.int64)
    examples = [order[:0]]
    count = 0
    for level in np.split(order, np.cumsum(np.bincount(depth))[:-1]):
        keys = (path[parent[level]] << 32) + label[level]
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        path[level] = count + numbers
        examples.append(level[firsts])
        count += len(firsts)
    return path[:-1], np.concatenate(examples)


def around(
    trace: Trace, parent: np.ndarray, spans: np.ndarray, lane: np.ndarray, time: np.ndarray
) -> np.ndarray:
    """For each instant, the innermost of `spans` that is open on its lane, or -1."""
    found = np.full(len(time), -1, np.int64)
    lanes = trace.lane[spans]
    for each in np.flatnonzero(np.bincount(lane)):
        first, stop = np.searchsorted(lanes, [each, each + 1])
        here = np.flatnonzero(lane == each)
        latest = np.searchsorted(trace.start[spans[first:stop]], time[here], "right") - 1
        found[here] = np.append(spans[first:stop], -1)[latest]
    searching = np.flatnonzero((found >= 0) & (trace.end[found] <= time))
    while len(searching):
        found[searching] = above = parent[found[searching]]
        searching = searching[(above >= 0) & (trace.end[above] <= time[searching])]
    return found
