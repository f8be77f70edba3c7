"""Multiplies large `nn.Linear` layers with oneDNN, or in another order, where MKL is slow.

## What it does

On AMD CPUs, MKL spends longer rearranging a large weight than multiplying a small batch by it, and
on Zen 5 it reaches under half of oneDNN's speed at any size. Each of a layer's three products is
sent the faster way for its shape and the CPU.

## When it applies

On AMD CPUs, to float32 layers that are built after start-up: for batches of up to 128 rows and a
million weights or more, and on Zen 5 for any product of 64 million multiplications or more.

## Falls back

Under autocast and `torch.func`, and for tensor subclasses. Double backward and batched gradients
use stock products.
"""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from torchpace.speedups.engine.checks import require_known_torch, require_plain_cpu
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness, register
from torchpace.speedups.operators.products import (
    Cpu,
    Product,
    amd_cpu,
    by_mkl,
    by_mkl_turned,
    by_onednn,
    is_large_for_zen5,
)

FEWEST_WEIGHTS = {"zen": 1 << 20, "zen5": 1 << 16}
_stock_forward = nn.Linear.forward


@register("linear-layers", Exactness.ROUNDING, example=None)
def install(speedup: Speedup) -> None:
    if not (cpu := amd_cpu()):
        return
    require_known_torch()

    # Scripts with only small layers never meet our forward, and so pay nothing for it.
    def patch_for_a_large_layer(module: nn.Module, name: str, parameter: Tensor) -> None:
        large = type(parameter) is nn.Parameter and parameter.numel() >= FEWEST_WEIGHTS[cpu]
        if large and isinstance(module, nn.Linear) and nn.Linear.forward is _stock_forward:
            # Saving for backward runs the user's hooks, and checkpointing's.
            forward = functools.partial(_forward, cpu)
            speedup.replace(nn.Linear, "forward", forward, runs_user_code=True)

    hook = register_module_parameter_registration_hook(speedup.guarded(patch_for_a_large_layer))
    speedup.undo.callback(hook.remove)


def _forward(cpu: Cpu, layer: nn.Linear, input: Tensor) -> Tensor:
    weights = getattr(layer, "in_features", 0) * getattr(layer, "out_features", 0)
    if weights < FEWEST_WEIGHTS[cpu]:
        raise Unsupported
    require_plain_cpu(input, dtype=torch.float32)
    products = _products(cpu, input.numel() // layer.in_features, weights)
    if not products or not torch._C._get_mkldnn_enabled():
        raise Unsupported
    # A parametrization runs at each reading, so from here on stock's forward may not be called.
    weight, bias = layer.weight, layer.bias
    given = [weight] if bias is None else [weight, bias]
    shapes = [(layer.out_features, layer.in_features), (layer.out_features,)]
    if input.shape[-1:] != shapes[0][1:] or not all(map(_is_ordinary, given, shapes)):
        return F.linear(input, weight, bias)
    outputs = _Linear.apply(input.reshape(-1, layer.in_features), weight, bias, products)
    return outputs if input.dim() == 2 else outputs.view(*input.shape[:-1], layer.out_features)


def _is_ordinary(tensor: Tensor, shape: tuple[int, ...] | None = None) -> bool:
    try:
        require_plain_cpu(tensor, dtype=torch.float32)
    except Unsupported:
        return False
    return shape is None or (tensor.shape == shape and tensor.is_contiguous())


def _products(cpu: Cpu, rows: int, weights: int) -> tuple[Product, Product, Product] | None:
    """For the outputs, the input gradient and the weight gradient."""
    if cpu == "zen5" and is_large_for_zen5(rows, weights):
        return by_onednn, by_onednn, by_onednn
    if weights < FEWEST_WEIGHTS["zen"] or not 2 <= rows <= 128:
        return None
    if rows > 8:
        return by_mkl_turned, by_mkl, by_mkl
    return by_onednn, by_onednn, by_onednn if rows >= 4 else by_mkl


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, products: Any) -> Any:
        # As stock does, keep only what a gradient needs: the rest may be changed in place.
        needed = ctx.needs_input_grad
        ctx.save_for_backward(rows if needed[1] else None, weight if needed[0] else None)
        ctx.products = products
        outputs = products[0](rows, weight)
        return outputs if bias is None else outputs.add_(bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        rows, weight = ctx.saved_tensors
        _, for_rows, for_weight = ctx.products
        batched = torch._C._functorch.is_legacy_batchedtensor(gradient)
        if torch.is_grad_enabled() or batched or not _is_ordinary(gradient):
            for_rows = for_weight = by_mkl
        needed = ctx.needs_input_grad
        return (
            for_rows(gradient, weight.T) if needed[0] else None,
            for_weight(gradient.T, rows.T) if needed[1] else None,
            gradient.sum(0) if needed[2] else None,
            None,
        )
