"""Lay spans out in rows for the page's canvas, and pack them."""

import msgspec
import numpy as np
from zlib_ng import zlib_ng

from torchpace.analysis.traces.calls import Calls
from torchpace.analysis.traces.gpus import device_ids
from torchpace.analysis.traces.groups import Groups, pick
from torchpace.trace import nesting
from torchpace.trace.batch import DeviceWork
from torchpace.trace.columns import Inputs, Lane
from torchpace.trace.kinds import DEVICE_WORK, FRAMES, Kind

UTILIZATION_BUCKETS = 2_000
DEVICE, HOST, PYTHON, OTHER = range(4)


class Track(msgspec.Struct, frozen=True):
    title: str
    row_sizes: list[int]  # the spans of each row follow one another in the columns
    is_open: bool


class SpanLayout(msgspec.Struct, frozen=True):
    count: int
    left_out: int
    shortest_us: float
    end_us: float
    tracks: list[Track]
    kinds: list[str]
    names: list[str]
    details: list[dict[str, object]]
    utilization: dict[str, list[float]]
    # Deflated columns, each split into byte planes: float64 nanoseconds from the previous start,
    # float64 nanoseconds long, then int32 name, detail and launch, then uint8 kind.
    columns: bytes


def lay_out(calls: Calls, most_spans: int) -> SpanLayout:
    trace = calls.trace
    count = len(trace.start)
    family = np.full(len(Kind), HOST, np.uint8)
    family[list(DEVICE_WORK)], family[list(FRAMES)], family[Kind.OTHER] = DEVICE, PYTHON, OTHER
    spans, shortest_ns = _longest(calls, most_spans)
    family = family[trace.kind[spans]]

    depth = np.zeros(len(spans), np.int32)
    for each in range(4):
        if (is_member := family == each).any():
            members = spans[is_member]
            depth[is_member] = nesting.depths(nesting.parents(trace, members))[members]
    lane = trace.lane[spans]
    tracks = Groups(lane, family)
    track_order = _track_order(calls, tracks, spans, family)
    rows = Groups(np.argsort(track_order)[tracks.of], depth)
    row_sizes = np.split(rows.sizes(), np.flatnonzero(rows.example(depth) == 0)[1:])
    spans = spans[np.argsort(rows.of, kind="stable")]

    position = np.full(count + 1, -1, np.int32)
    position[spans] = np.arange(len(spans))
    names = Groups(trace.name[spans])
    is_work = trace.is_kind(*DEVICE_WORK)[spans]
    details = Groups(is_work, trace.detail[spans])
    columns = [
        np.diff(trace.start[spans], prepend=0).astype("<f8"),
        trace.duration(spans).astype("<f8"),
        *(each.astype("<i4") for each in (names.of, details.of, position[calls.origin[spans]])),
        trace.kind[spans],
    ]
    planes = b"".join(each.view(np.uint8).reshape(len(spans), -1).T.tobytes() for each in columns)
    end = int(trace.end[spans].max())
    edges = np.linspace(0, end, UTILIZATION_BUCKETS + 1).astype(np.int64)
    return SpanLayout(
        len(spans),
        count - len(spans),
        shortest_ns / 1000,
        end / 1000,
        [
            Track(_title(trace.lanes[its_lane], its_family), sizes.tolist(), its_family <= HOST)
            for its_lane, its_family, sizes in zip(
                tracks.example(lane)[track_order].tolist(),
                tracks.example(family)[track_order].tolist(),
                row_sizes,
            )
        ],
        [kind.name.lower().replace("_", " ") for kind in Kind],
        pick(trace.names, names.example(trace.name[spans])),
        [
            _described(trace.work[detail] if of_work else trace.inputs[detail])
            for of_work, detail in zip(
                details.example(is_work), details.example(trace.detail[spans])
            )
        ],
        {
            f"GPU {pid}": np.round(
                calls.covered_by(kernels).within(edges[:-1], edges[1:]) / np.diff(edges).clip(1), 2
            ).tolist()
            for pid, kernels in device_ids(trace, calls.kernels).items()
        },
        zlib_ng.compress(planes, 2),
    )


def _longest(calls: Calls, most_spans: int) -> tuple[np.ndarray, int]:
    """All spans if they fit; otherwise the longest, with the duration at which they were cut."""
    duration = calls.trace.end - calls.trace.start
    if len(duration) <= most_spans:
        return np.arange(len(duration)), 0
    spans = np.sort(np.argpartition(duration, -most_spans)[-most_spans:])
    return spans, int(duration[spans].min())


def _track_order(calls: Calls, tracks: Groups, spans: np.ndarray, family: np.ndarray) -> np.ndarray:
    """Threads that run operators, the main one first; then streams by device; then the rest."""
    trace, kind = calls.trace, calls.trace.kind[spans]
    its_family = tracks.example(family)
    place = np.select(
        [
            tracks.sum(kind == Kind.STEP) > 0,
            tracks.sum(kind == Kind.OPERATOR) > 0,
            its_family == DEVICE,
        ],
        [0, 1, 2],
        3 + its_family.astype(int),
    )
    pids = [lane.pid for lane in pick(trace.lanes, tracks.example(trace.lane[spans]))]
    keys = list(zip(place.tolist(), pids, (-tracks.sizes()).tolist()))
    return np.array(sorted(range(tracks.count), key=keys.__getitem__))


def _title(lane: Lane, family: int) -> str:
    if family == DEVICE:
        return f"GPU {lane.pid} stream {lane.tid}"
    title = lane.title or f"thread {lane.tid}"
    return {HOST: title, PYTHON: f"Python in {title}"}.get(
        family, f"Markers on {lane.pid}, {title}"
    )


def _described(detail: DeviceWork | Inputs) -> dict[str, object]:
    return {key: value for key, value in detail._asdict().items() if value not in (None, "", ())}
