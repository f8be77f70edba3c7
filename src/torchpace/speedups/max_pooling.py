"""Computes `max_pool2d` on the CPU for several maps at once.

## What it does

Stock torch takes one contiguous map at a time, and branches on every element. Here each SIMD lane
holds one map. Values and indices are those of stock torch, with ties and NaN too, so the backward
pass is stock. `max_pool1d` gains too while training, as torch then computes it by `max_pool2d`.

## When it applies

To contiguous float32 maps on an x86 CPU with AVX2, from torch 2.9, with any window, stride,
padding, dilation and `ceil_mode`.

## Falls back

For other dtypes, for channels-last, where stock is vectorised already, and for small inputs.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from torchpace.ops.layers.windows import PADDING, Axis, Window
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness, register
from torchpace.speedups.operators.compiled import (
    WIDEST_REGISTER,
    kernels_saving,
    override,
    require_float32,
    row_major,
)

FEWEST_ELEMENTS = 8192
_MOST_READS = 1 << 20  # in one map
_SAVED_US = 0.004  # of one core's time, for each read
Sizes = Sequence[int]


@register("max-pooling", Exactness.IDENTICAL, example=None)
def install(speedup: Speedup) -> None:
    override(speedup, max_pool2d_with_indices=_max_pool)


class _Case(NamedTuple):
    window: Window
    in_a_lane: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    saved_us: float


def _max_pool(
    maps: torch.Tensor,
    taps: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    if maps.numel() < FEWEST_ELEMENTS:
        raise Unsupported
    case = _case(maps.shape, ceil_mode, *map(tuple, (taps, stride or taps, padding, dilation)))
    if not case or maps.stride() != case.strides:
        raise Unsupported
    require_float32(maps)
    kernels = kernels_saving(case.saved_us / torch.get_num_threads())
    return kernels.max_pool(maps, case.window, case.in_a_lane, case.shape)


@functools.lru_cache(maxsize=256)
def _case(shape: tuple[int, ...], ceil_mode: bool, *pairs: Sizes) -> _Case | None:
    """None also for all that stock refuses, so that it raises its own error."""
    if len(shape) not in (3, 4) or any(len(pair) not in (1, 2) for pair in pairs):
        return None
    axes = [_axis(ceil_mode, shape[n - 2], *(pair[-n] for pair in pairs)) for n in (0, 1)]
    window = Window(filter(None, axes))
    reads, count = window.outputs * window.taps, math.prod(shape[:-2])
    if len(window) < 2 or max(reads, window.inputs) > _MOST_READS:
        return None
    # Small maps go several to a lane, to give the kernel runs that are worth turning.
    smallest = min(window.inputs, window.outputs)
    fitting = [n for n in range(1, 65) if count % n == 0 and n * smallest >= WIDEST_REGISTER]
    if not fitting or count < 2 * fitting[0]:
        return None
    roomy = (n for n in fitting if n * smallest <= 256 and n * 4 * WIDEST_REGISTER <= count)
    outputs = (*shape[:-2], *(axis.outputs for axis in window))
    in_a_lane = max(roomy, default=fitting[0])
    return _Case(window, in_a_lane, outputs, row_major(shape), count * reads * _SAVED_US)


def _axis(
    ceil_mode: bool, size: int, taps: int, stride: int, padding: int, gap: int
) -> Axis | None:
    if min(taps, stride, gap) < 1 or not 0 <= padding <= taps // 2:
        return None
    axis = Axis.over(size, taps, stride, padding, gap)
    if ceil_mode:  # a last window may hang over the edge, if it starts before the padding there
        outputs = Axis.over(size + stride - 1, taps, stride, padding, gap).outputs
        axis = axis._replace(outputs=outputs - ((outputs - 1) * stride >= size + padding))
    return axis if axis.outputs > 0 and (axis.reads() != PADDING).any(1).all() else None
