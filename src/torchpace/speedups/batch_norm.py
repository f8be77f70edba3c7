"""Computes batch normalisation and its gradients with a compiled kernel, while training.

## What it does

Stock torch takes its statistics one map at a time, which leaves most of a vector empty on small
maps, and reads the batch three times. Here vectors run across channels, the mean and the variance
come from one reading, in float64, and each group of channels is finished while it is in the cache.

## When it applies

To contiguous float32 batches of 1d, 2d or 3d maps on an x86 CPU with AVX2, from torch 2.9. The
backward pass is ours only for maps of fewer than 8 elements, where stock is several times slower.

## Falls back

In evaluation mode, for other dtypes, channels-last and flat features, and for small inputs.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness, register
from torchpace.speedups.operators.compiled import (
    kernels_saving,
    override,
    require_float32,
    row_major,
)

LEAST_SAVED_US = 25  # on two cores; it is what a call costs


@register("batch-norm", Exactness.ROUNDING, example=None)
def install(speedup: Speedup) -> None:
    override(speedup, native_batch_norm=_forward, native_batch_norm_backward=_backward)


def _forward(
    maps: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    running = (running_mean, running_variance)
    if not training or eps <= 0 or (running_mean is None) != (running_variance is None):
        raise Unsupported
    kernels = _kernels_for(maps, 0.0012, 0.005, weight, bias, *running)
    result = torch.empty_like(maps)
    mean, inverse_deviation = maps.new_empty(maps.shape[1]), maps.new_empty(maps.shape[1])
    tensors = (None, result, weight, bias, mean, inverse_deviation, *running)
    kernels.normalize(maps, *tensors, momentum=momentum, eps=eps)
    return result, mean, inverse_deviation


def _backward(
    gradient: Tensor,
    maps: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    mean: Tensor | None,
    inverse_deviation: Tensor | None,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    if not training or mean is None or inverse_deviation is None or gradient.shape != maps.shape:
        raise Unsupported
    if math.prod(maps.shape[2:]) >= 8:  # stock is vectorised once a map fills a register
        raise Unsupported
    require_float32(gradient)
    kernels = _kernels_for(maps, 0, 0.03, weight, mean, inverse_deviation)
    result = torch.empty_like(maps) if wanted[0] else None
    for_weight, for_bias = torch.empty_like(mean), torch.empty_like(mean)
    tensors = (gradient.contiguous(), result, weight, None, mean, inverse_deviation)
    kernels.normalize(maps, *tensors, for_weight, for_bias, momentum=0, eps=eps)
    return result, for_weight if wanted[1] else None, for_bias if wanted[2] else None


def _kernels_for(maps: Tensor, element_us: float, map_us: float, *by_channel: Tensor | None) -> Any:
    """The two times are what one core saves on an element and on a map."""
    shape, elements = maps.shape, maps.numel()
    # For single values stock runs across channels too; for one image, columns have no depth.
    if len(shape) < 3 or shape[0] < 2 or shape[0] * shape[1] >= elements:
        raise Unsupported
    saved_us = elements * element_us + shape[0] * shape[1] * map_us
    if saved_us / 2 < LEAST_SAVED_US or maps.stride() != row_major(shape):
        raise Unsupported
    given = [tensor for tensor in by_channel if tensor is not None]
    require_float32(maps, *given)
    if not all(tensor.shape == shape[1:2] and tensor.is_contiguous() for tensor in given):
        raise Unsupported
    return kernels_saving(saved_us / torch.get_num_threads())
