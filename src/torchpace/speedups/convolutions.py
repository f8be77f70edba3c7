"""Computes convolutions and their gradients with compiled kernels, where stock ones are slow.

## What it does

Stock torch multiplies padding as if it were data, pads few channels to many, and rearranges the
weights at every call. Here each SIMD lane holds one image of the batch, taps on padding are left
out, and the weights are read where they lie. Dense 3x3 layers may use Winograd's F(2x2, 3x3), which
needs four ninths of the products. All of it happens below autograd, so graphs, saved tensors and
strides are stock.

## When it applies

To contiguous float32 batches of two or more on an x86 CPU with AVX2, from torch 2.9: dense and
depthwise layers in one to three dimensions, and the backward pass of transposed ones. The output
and each gradient are decided one by one, from the shape, the CPU and the thread count.

## Falls back

For other dtypes, channels-last, other numbers of groups, and where oneDNN is turned off or set to a
lower precision, and for shapes that seldom repeat. Winograd's method gives way for results that are
not finite, and for filters with masked taps, so that a masked input cannot leak into a result by
rounding.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchpace.ops.layers.windows import Axis, Filter, Pass, Window
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness, register
from torchpace.speedups.operators.compiled import (
    WIDEST_REGISTER,
    kernels_saving,
    override,
    register_width,
    require_float32,
    row_major,
)
from torchpace.speedups.operators.convolution_costs import Choice, choose

Sizes = Sequence[int]


@register("convolutions", Exactness.ROUNDING, example=None)
def install(speedup: Speedup) -> None:
    # Not `convolution` itself: the smallest ones skip oneDNN, and should not pay for our call.
    override(speedup, mkldnn_convolution=_forward, convolution_backward=_backward)


@dataclass
class _Allowance:
    """Time for planning new shapes, which a script whose shapes never repeat would waste."""

    left_us: float = 100_000


_PLANNING = _Allowance()


class _Case(NamedTuple):
    layer: Filter
    output_shape: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]  # of the layer's inputs, weight and outputs
    choices: dict[Pass, Choice]  # for the passes at which stock is slower
    planned: dict[Pass, Any]


@functools.lru_cache(maxsize=512)
def _case(
    shape: Sizes, weight_shape: Sizes, groups: int, threads: int, *steps: int
) -> _Case | None:
    """`steps` are the strides, then the paddings, then the dilations."""
    axes = len(shape) - 2
    if len(steps) != 3 * axes or len(weight_shape) != len(shape) or min(*shape, *weight_shape) < 1:
        return None
    pairs = zip(shape[2:], weight_shape[2:])
    window = Window(Axis.over(*pair, *steps[axis::axes]) for axis, pair in enumerate(pairs))
    layer = Filter(shape[1], weight_shape[0], groups > 1, window)
    fitting_groups = groups == 1 or groups == layer.inputs == layer.outputs
    if not fitting_groups or layer.weight_shape != weight_shape or min(layer.output_shape) < 1:
        return None
    if min(map(math.prod, (layer.input_shape, layer.output_shape))) < WIDEST_REGISTER:
        return None
    output_shape = (shape[0], *layer.output_shape)
    strides = tuple(row_major(tuple(each)) for each in (shape, weight_shape, output_shape))
    sizes = (shape[0], threads, register_width())
    choices = {kind: choice for kind in Pass if (choice := choose(layer, kind, *sizes))}
    return _Case(layer, output_shape, strides, choices, {})


def _forward(
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: Sizes,
    stride: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    threads = torch.get_num_threads()
    case = _case(inputs.shape, weight.shape, groups, threads, *stride, *padding, *dilation)
    if not case or not _is_ours(case, Pass.OUTPUTS):
        raise Unsupported
    _require_ordinary((inputs.stride(), weight.stride()) == case.strides[:2], inputs, weight)
    if bias is not None:
        _require_ordinary(bias.shape == weight.shape[:1] and bias.is_contiguous(), bias)
    return _compute(case, Pass.OUTPUTS, weight, inputs, weight, bias)


def _backward(
    gradient: Tensor,
    inputs: Tensor,
    weight: Tensor,
    bias_shape: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    # A transposed layer is an ordinary one that is run from its outputs to its inputs.
    before, after = (gradient, inputs) if transposed else (inputs, gradient)
    threads = torch.get_num_threads()
    case = _case(before.shape, weight.shape, groups, threads, *stride, *padding, *dilation)
    if not case or after.shape != case.output_shape:
        raise Unsupported
    to_inputs = Pass.OUTPUTS if transposed else Pass.INPUTS
    for_inputs = wanted[0] and _is_ours(case, to_inputs)
    for_weights = wanted[1] and _is_ours(case, Pass.WEIGHTS)
    if not (for_inputs or for_weights):
        raise Unsupported
    strides = (case.strides[2 if transposed else 0], case.strides[1])
    _require_ordinary((inputs.stride(), weight.stride()) == strides, gradient, inputs, weight)

    gradient = gradient.contiguous()
    results: list[Tensor | None] = [None, None, None]
    if for_inputs:
        results[0] = _compute(case, to_inputs, weight, gradient, weight)
    if for_weights:
        pair = (gradient, inputs) if transposed else (inputs, gradient)
        results[1] = _compute(case, Pass.WEIGHTS, weight, *pair)
    if wanted[2]:
        results[2] = gradient.sum(0).flatten(1).sum(1)
    missing = [want and result is None for want, result in zip(wanted, results)]
    if any(missing):  # asked for only that one, we decline above
        rest = torch.ops.aten.convolution_backward.default(
            gradient, inputs, weight, bias_shape, stride, padding, dilation,
            transposed, output_padding, groups, missing,
        )  # fmt: skip
        results[missing.index(True)] = rest[missing.index(True)]
    return tuple(results)


def _is_ours(case: _Case, kind: Pass) -> bool:
    if kind in case.planned or kind not in case.choices:
        return kind in case.planned
    _PLANNING.left_us += case.choices[kind].saved_us / 50  # shapes may yet settle
    return _PLANNING.left_us > 0


def _require_ordinary(laid_out: bool, *tensors: Tensor) -> None:
    require_float32(*tensors)
    if not laid_out:
        raise Unsupported("channels-last or strided tensors")
    if not torch._C._get_mkldnn_enabled():
        raise Unsupported("the script turned oneDNN off")
    _require_full_precision("conv")


def _require_full_precision(operation: str) -> None:
    if torch._C._get_fp32_precision_getter("mkldnn", operation) not in ("none", "ieee"):
        raise Unsupported(f"the script lowered oneDNN's {operation} precision")


def _compute(case: _Case, kind: Pass, weight: Tensor, *tensors: Tensor | None) -> Tensor:
    choice = case.choices[kind]
    kernels = kernels_saving(choice.saved_us)
    if choice.winograd:
        _require_full_precision("matmul")  # filters are transformed by one
        if _is_masked(weight):
            raise Unsupported("masked filters")
    if kind not in case.planned:
        images = case.output_shape[0]
        case.planned[kind] = kernels.Convolution(case.layer, kind, choice.winograd, images)
        _PLANNING.left_us -= case.planned[kind].planning_us
    _PLANNING.left_us += choice.saved_us / 2
    result = case.planned[kind](*tensors)
    if choice.winograd and not math.isfinite(result.sum()):
        raise Unsupported("values that are not finite")
    return result


def _is_masked(weight: Tensor) -> bool:
    return int(weight[0].count_nonzero()) < 8.5 * weight.shape[1]
