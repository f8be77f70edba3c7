"""Convolutions and their gradients for contiguous float32 tensors, one image in each SIMD lane.

With `winograd`, the layer must be a dense 3x3 one of stride 1, and every value finite.
"""

import torch
from torch import Tensor

from torchpace.kernels.layers.convolving import convolve
from torchpace.kernels.layers.planning import Plan, plan_for
from torchpace.kernels.layers.windows import Filter, Pass
from torchpace.kernels.layers.winograd import FILTER_TO_POINTS, POINTS
from torchpace.kernels.team import current_team

_NO_BIAS = torch.zeros(1, dtype=torch.float32, device="cpu")


def outputs(
    layer: Filter, winograd: bool, inputs: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    result = inputs.new_empty(inputs.shape[0], *layer.output_shape)
    if winograd:
        points = weight.new_empty(POINTS, layer.outputs * layer.inputs)
        weight = torch.mm(FILTER_TO_POINTS, weight.view(-1, 9).T, out=points)  # out: no autocast
    _run(_plan(layer, Pass.OUTPUTS, winograd, inputs), inputs, result, weight, bias)
    return result


def input_gradient(layer: Filter, winograd: bool, gradient: Tensor, weight: Tensor) -> Tensor:
    if winograd:
        mirrored = weight.flip(2, 3).transpose(0, 1).contiguous()
        return outputs(layer.mirrored(), True, gradient, mirrored)
    result = gradient.new_empty(gradient.shape[0], *layer.input_shape)
    _run(_plan(layer, Pass.INPUTS, False, gradient), gradient, result, weight)
    return result


def weight_gradient(layer: Filter, winograd: bool, inputs: Tensor, gradient: Tensor) -> Tensor:
    plan = _plan(layer, Pass.WEIGHTS, winograd, inputs)
    shape = (POINTS, layer.outputs * layer.inputs) if winograd else layer.weight_shape
    sums = inputs.new_zeros((plan.copies, *shape) if plan.copies > 1 else shape)
    _run(plan, inputs, gradient, sums)
    if plan.copies > 1:
        sums = sums.sum(0)
    if not winograd:
        return sums
    result = inputs.new_empty(layer.weight_shape)
    torch.mm(sums.T, FILTER_TO_POINTS, out=result.view(-1, 9))
    return result


def _plan(layer: Filter, kind: Pass, winograd: bool, batch: Tensor) -> Plan:
    return plan_for(layer, kind, winograd, batch.shape[0], current_team())


def _run(
    plan: Plan, first: Tensor, second: Tensor, weight: Tensor, bias: Tensor | None = None
) -> None:
    scratch = first.new_empty(plan.scratch_bytes // 4)
    tensors = (scratch, first, second, weight, _NO_BIAS if bias is None else bias)
    addresses = (*map(Tensor.data_ptr, tensors), 0 if bias is None else 4)
    for work in plan.work:
        convolve(plan.team, work, addresses)
