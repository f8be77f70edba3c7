"""Steps for the pooling that no convolution has taken over."""

import functools
import math

import numpy as np
import torch

from torchpace.es.chunk import Chunk, ReplayStep
from torchpace.es.fusion import MaxPoolArgs, pair
from torchpace.es.graph import TorchCall
from torchpace.es.kernels import layers
from torchpace.es.kernels.primitives import LANES

POOLS = frozenset(
    f"{kind}_pool{dimensions}d"
    for kind in ("max", "avg", "adaptive_max", "adaptive_avg")
    for dimensions in (1, 2)
)


def pooling_step(call: TorchCall) -> ReplayStep | None:
    (source,), (result,) = call.reads, call.results
    if len(source.shape) != 2 + int(call.name[-2]) or not call.args:
        return None
    size, out_size = ((1, *value.shape[2:])[-2:] for value in (source, result))
    bounds, places = _windows(*_spans(call, size, out_size), size[1])
    scales = np.empty(0, np.float32)
    if "avg" in call.name:
        # torch's result for ones shows what it divides by, whatever the options.
        ones = torch.ones((1, 1, *source.shape[2:]), dtype=torch.float32, device="cpu")
        means = call.function(ones, *call.args[1:], **call.kwargs).flatten().numpy()
        scales = (means / np.maximum(np.diff(bounds), 1)).astype(np.float32)
    area = math.prod(size)

    def run(chunk: Chunk) -> None:
        lanes, out = chunk.lanes(source), chunk.new_lanes(result)
        planes = lanes.numel() // (area * LANES)
        layers.pool(out.data_ptr(), lanes.data_ptr(), planes, area, bounds, places, scales)

    return ReplayStep([source], [result], run)


def _spans(
    call: TorchCall, size: tuple[int, ...], out_size: tuple[int, ...]
) -> list[tuple[range, ...]]:
    """For height and for width, the inputs that each output covers."""
    if call.name.startswith("adaptive"):
        return [
            tuple(
                range(at * length // count, -(-(at + 1) * length // count)) for at in range(count)
            )
            for length, count in zip(size, out_size)
        ]
    if call.name.startswith("max"):
        pool = MaxPoolArgs(*call.args, **call.kwargs)
    else:
        names = "kernel_size", "stride", "padding"
        pool = MaxPoolArgs(*call.args[:4], **{n: call.kwargs[n] for n in names if n in call.kwargs})
    one, zero = (1, 0) if call.name.endswith("1d") else (None, None)
    settings = (
        pair(pool.kernel_size, one),
        pair(pool.stride or pool.kernel_size, one),
        pair(pool.padding, zero),
        pair(pool.dilation, one),
    )
    return [
        tuple(_inside(at * stride - padding, taps, dilation, length) for at in range(count))
        for length, count, taps, stride, padding, dilation in zip(size, out_size, *settings)
    ]


def _inside(start: int, taps: int, dilation: int, length: int) -> range:
    first = start if start >= 0 else start % dilation
    return range(first, min(start + taps * dilation, length), dilation)


@functools.lru_cache(maxsize=64)
def _windows(
    rows: tuple[range, ...], columns: tuple[range, ...], width: int
) -> tuple[np.ndarray, np.ndarray]:
    windows = [[y * width + x for y in ys for x in xs] for ys in rows for xs in columns]
    places = np.array([place for window in windows for place in window], np.intp)
    return np.cumsum([0, *map(len, windows)], dtype=np.intp), places
