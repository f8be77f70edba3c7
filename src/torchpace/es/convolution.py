"""Steps for convolutions and linear layers: the choice of kernel, and its tables."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchpace.es import operands
from torchpace.es.batched import can_mirror
from torchpace.es.chunk import Chunk, ReplayStep, lanes_shape, to_lanes
from torchpace.es.fusion import Ending, Fusion, pair
from torchpace.es.graph import TorchCall, Value, values_in
from torchpace.es.kernels import direct, winograd
from torchpace.es.kernels.primitives import LANES
from torchpace.es.operands import address, located

_DIMENSIONS = {"linear": 2, "conv1d": 3, "conv2d": 4}


@dataclass(frozen=True)
class ConvArgs:
    """The arguments of a convolution or a linear layer."""

    input: Any
    weight: Any
    bias: Any = None
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1


@dataclass(frozen=True)
class _Geometry:
    """A layer as a 2-D convolution. Channels are those of one group."""

    blocks: int
    groups: int
    in_channels: int
    channels: int
    size: tuple[int, int]
    out_size: tuple[int, int]
    filter: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int]
    corner: tuple[int, int]  # the padding above and to the left


def convolution_step(
    call: TorchCall, fusion: Fusion, parameters: list[torch.Tensor]
) -> ReplayStep | None:
    layer = ConvArgs(*call.args, **call.kwargs)
    has_fitting_input = call.name == "linear" or len(layer.input.shape) == len(layer.weight.shape)
    if not has_fitting_input or len(layer.weight.shape) != _DIMENSIONS[call.name]:
        return None
    if layer.bias is not None and tuple(layer.bias.shape) != tuple(layer.weight.shape[:1]):
        return None
    shape = _geometry(layer, call.results[0])
    mirrors = can_mirror((layer.input, layer.weight, layer.bias))
    scratch_bytes = 0
    if _winograd_cycles(shape) < _direct_cycles(shape) / (2 if mirrors else 1):
        ending = fusion.ending(call, adds=True, pools=lambda window: window == (2, 2))
        run = _by_winograd(layer, shape, ending)
        scratch_bytes = 8 * math.prod(layer.weight.shape)
    else:
        ending = fusion.ending(call, adds=not mirrors, pools=lambda _: call.name != "linear")
        run = _directly(layer, shape, ending, parameters if mirrors else [])
    reads = call.reads + values_in(ending.residual)
    return ReplayStep(reads, [ending.result], run, scratch_bytes=scratch_bytes)


def _geometry(layer: ConvArgs, result: Value) -> _Geometry:
    if len(layer.weight.shape) == 2:  # in lanes, each token of a sequence is a block of its own
        blocks, one = math.prod(lanes_shape(result.shape)[:-2]), (1, 1)
        outputs, inputs = layer.weight.shape
        return _Geometry(blocks, 1, inputs, outputs, one, one, one, one, one, (0, 0))
    flat = len(result.shape) < 4
    size, out_size, filter_ = (
        pair((1, 1, *tensor.shape[2:])[-2:]) for tensor in (layer.input, result, layer.weight)
    )
    stride, dilation = (pair(each, 1 if flat else None) for each in (layer.stride, layer.dilation))
    if layer.padding == "same":
        corner = dilation[0] * (filter_[0] - 1) // 2, dilation[1] * (filter_[1] - 1) // 2
    else:
        corner = pair(0 if layer.padding == "valid" else layer.padding, 0 if flat else None)
    channels = layer.weight.shape[1], layer.weight.shape[0] // layer.groups
    blocks = lanes_shape(result.shape)[0]
    return _Geometry(
        blocks, layer.groups, *channels, size, out_size, filter_, stride, dilation, corner
    )


def _direct_cycles(shape: _Geometry) -> float:
    return math.prod([shape.in_channels, shape.channels, *shape.out_size, *shape.filter])


def _winograd_cycles(shape: _Geometry) -> float:
    """An estimate for one block, from shapes alone so that every run chooses alike."""
    plain = shape.stride == shape.dilation == (1, 1) and shape.groups == 1
    if not plain or shape.filter not in ((3, 3), (5, 5)):
        return math.inf
    points = (shape.filter[0] + winograd.TILE - 1) ** 2
    tiles = math.prod(-(-length // winograd.TILE) for length in shape.out_size)
    products = shape.in_channels * shape.channels
    transforms = 9 * shape.in_channels + 6 * shape.channels
    return points * (tiles * (1.2 * products + transforms) + 6 * products / shape.blocks)


def _by_winograd(layer: ConvArgs, shape: _Geometry, ending: Ending) -> Callable[[Chunk], None]:
    transform = winograd.filter_transform(shape.filter[0])
    inputs, filters = operands.activations(layer.input), operands.weights(layer.weight)
    biases = operands.weights(operands.or_filled(layer.bias, shape.channels, 0))
    span = shape.filter[0] + winograd.TILE - 1
    sizes = shape.blocks, shape.in_channels, shape.channels, span, ending.window[0]
    scratch_size = winograd.scratch_size(shape.in_channels, shape.channels, span)
    frame = *shape.size, *shape.corner, *ending.result.shape[2:]

    def run(chunk: Chunk) -> None:
        source, weight, bias = inputs(chunk), filters(chunk), biases(chunk)
        winograd.convolve(
            chunk.new_lanes(ending.result).data_ptr(),
            address(chunk, ending.residual),
            *map(located, (source, weight, bias)),
            chunk.memory.scratch(scratch_size),
            transform,
            (chunk.size, *sizes),
            frame,
            ending.rectifies,
        )

    return run


def _directly(
    layer: ConvArgs, shape: _Geometry, ending: Ending, centres: list[torch.Tensor]
) -> Callable[[Chunk], None]:
    """Given the parameters' `centres`, each pair shares one product."""
    frame, starts, taps = _tables(shape, ending.window)
    window, all_channels = math.prod(ending.window), shape.groups * shape.channels
    scratch_size = direct.scratch_size(window, shape.in_channels * frame[2])
    sizes = shape.blocks, shape.groups, shape.in_channels, shape.channels
    sources = layer.weight, operands.or_filled(layer.bias, all_channels, 0)
    inputs = operands.activations(layer.input)
    filters, biases = map(operands.changes if centres else operands.weights, sources)
    if centres:
        lanes = to_lanes(layer.input[None])
        sums = lanes.new_empty((shape.blocks, all_channels, len(starts), LANES))
        room = lanes.new_empty(scratch_size)
        centre = [operands.centre(source, centres) for source in sources]
        tensors, tables = map(located, (lanes, *centre)), ((1, *sizes, 1), frame, starts, taps)
        direct.convolve(sums.data_ptr(), 0, 0, *tensors, room.data_ptr(), *tables, False)

    def run(chunk: Chunk) -> None:
        source, weight, bias = inputs(chunk), filters(chunk), biases(chunk)
        direct.convolve(
            chunk.new_lanes(ending.result).data_ptr(),
            address(chunk, ending.residual),
            sums.data_ptr() if centres else 0,
            *map(located, (source, weight, bias)),
            chunk.memory.scratch(scratch_size),
            (len(chunk.pairs) if centres else chunk.size, *sizes, window),
            frame,
            starts,
            taps,
            ending.rectifies,
        )

    return run


@functools.lru_cache(maxsize=256)
def _tables(
    shape: _Geometry, window: tuple[int, int]
) -> tuple[tuple[int, ...], np.ndarray, np.ndarray]:
    """The padded frame, where each position's patch starts in it, and each tap's offset."""
    height, line = (
        max((out - 1) * stride + dilation * (taps - 1) + 1, corner + size)
        for out, stride, dilation, taps, corner, size in zip(
            shape.out_size, shape.stride, shape.dilation, shape.filter, shape.corner, shape.size
        )
    )
    plane = height * line | 1  # odd, so that channels fall in different sets of the cache
    pooled = shape.out_size[0] // window[0], shape.out_size[1] // window[1]
    y, x, inner_y, inner_x = np.indices((*pooled, *window))
    starts = (y * window[0] + inner_y) * shape.stride[0] * line
    starts += (x * window[1] + inner_x) * shape.stride[1]
    channel, y, x = np.indices((shape.in_channels, *shape.filter))
    taps = channel * plane + y * shape.dilation[0] * line + x * shape.dilation[1]
    copied = plane if plane > 1 else 0
    frame = *shape.size, copied, line, shape.corner[0] * line + shape.corner[1]
    return frame, starts.ravel().astype(np.int32) * LANES, taps.ravel().astype(np.int32) * LANES
