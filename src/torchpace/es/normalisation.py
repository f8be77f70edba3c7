"""Steps for batch, instance, group and layer normalisation."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from torchpace.es import operands
from torchpace.es.chunk import Chunk, ReplayStep, lanes_shape
from torchpace.es.fusion import Fusion
from torchpace.es.graph import TorchCall, Value, values_in
from torchpace.es.kernels import layers
from torchpace.es.kernels.primitives import LANES
from torchpace.es.operands import address, located


@dataclass(frozen=True)
class _Norm:
    groups: int
    channels: int  # in each group
    statistics: int
    buffers: tuple[Any, ...] = ()


def normalisation_step(call: TorchCall, fusion: Fusion) -> ReplayStep | None:
    norm, source = _describe(call), call.args[0] if call.args else None
    if norm is None or source is None or values_in(norm.buffers):
        return None
    channels = norm.groups * norm.channels
    inputs = operands.activations(source)
    gains = operands.weights(operands.or_filled(call.kwargs["weight"], channels, 1))
    biases = operands.weights(operands.or_filled(call.kwargs["bias"], channels, 0))
    buffers = [buffer.contiguous() for buffer in norm.buffers]
    samples, *features = source.shape
    if call.function is F.layer_norm:  # in lanes, each token of a sequence is a block of its own
        samples, features = math.prod(lanes_shape(source.shape)) // channels, [channels]
    sizes = samples, norm.groups, norm.channels, math.prod(features) // channels, norm.statistics
    overwrites = isinstance(source, Value) and fusion.may_overwrite(source)
    ending = fusion.ending(call, adds=True)

    def run(chunk: Chunk) -> None:
        lanes, gain, bias = inputs(chunk), gains(chunk), biases(chunk)
        out = lanes if overwrites else chunk.new_lanes(ending.result)
        layers.normalise(
            out.data_ptr(),
            address(chunk, ending.residual),
            *map(located, (lanes, gain, bias)),
            tuple(map(torch.Tensor.data_ptr, buffers)) or (0, 0),
            chunk.memory.scratch(LANES),
            (chunk.size, *sizes),
            float(call.kwargs["eps"]),
            ending.rectifies,
        )
        chunk.put(ending.result, lanes=out)

    return ReplayStep(call.reads + values_in(ending.residual), [ending.result], run)


def _describe(call: TorchCall) -> _Norm | None:
    shape, options = call.results[0].shape, call.kwargs
    if call.function is F.batch_norm and options["training"]:
        return _Norm(shape[1], 1, layers.FROM_BATCH)
    if call.function is F.batch_norm:
        return _Norm(shape[1], 1, layers.FROM_BUFFERS, call.args[1:3])
    if call.function is F.instance_norm and options["use_input_stats"]:
        return _Norm(shape[1], 1, layers.FROM_SAMPLE)
    if call.function is F.group_norm:
        return _Norm(call.args[1], shape[1] // call.args[1], layers.FROM_SAMPLE)
    if call.function is F.layer_norm and len(call.args[1]) < len(shape):
        return _Norm(1, math.prod(call.args[1]), layers.FROM_SAMPLE)
    return None
