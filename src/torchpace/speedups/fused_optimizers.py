"""Steps Adam, AdamW and SGD with torch's fused kernels, on the CPU and on CUDA.

## What it does

A stock step passes over each parameter's memory up to seven times, and makes temporary copies.
A fused step passes once. The optimizer itself is left as it is: its flags, its state and where
that state lives are stock, so checkpoints and pickles are too.

## When it applies

To a parameter group that leaves `fused` and `foreach` unset, and whose tensors are all float32 or
all float64, on one device. Subclasses that inherit `step` gain too.

## Falls back

For sparse gradients, tensor subclasses, gradients laid out unlike their parameters, a tensor as
learning rate, `amsgrad`, `capturable` and `differentiable`.
"""

import functools
import os
import sys
from typing import Any

import torch
from torch import Tensor

from torchpace.speedups.engine.checks import PLAIN_TYPES, require_eager, require_known_torch
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness, register

_LEFT_TO_STOCK = ("capturable", "differentiable", "has_complex", "has_sparse_grad")
_UNSET = ("fused", "foreach", "grad_scale", "found_inf")
_FIRST_PROCESS = os.getpid()
_STOCK_GRAIN = 32768  # elements from which a stock operator uses several threads


@register("fused-optimizers", Exactness.ROUNDING, example=None)
def install(speedup: Speedup) -> None:
    require_known_torch()
    speedup.replace(sys.modules["torch.optim.adam"], "adam", _adam)
    speedup.replace(sys.modules["torch.optim.sgd"], "sgd", _sgd)
    if not issubclass(torch.optim.AdamW, torch.optim.Adam):  # as it is from torch 2.7
        adamw = functools.partial(_adam, decoupled_weight_decay=True)
        speedup.replace(sys.modules["torch.optim.adamw"], "adamw", adamw)


def _adam(*lists: list[Tensor], decoupled_weight_decay: bool = False, **options: Any) -> None:
    if len(lists) != 6:
        raise Unsupported
    parameters, gradients, means, squares, _, steps = lists
    numbers = _numbers(options, "lr", "beta1", "beta2", "weight_decay", "eps")
    if options["amsgrad"]:  # the fused running maximum may skip a NaN
        raise Unsupported("amsgrad")
    _require_alike(parameters, gradients, means, squares)
    if not all(step.is_cpu for step in steps):  # reading them would wait for the device
        raise Unsupported("step counts on the device")
    # The kernel wants counts on the parameters' device, where the state must not move.
    counts = [step.item() + 1 for step in steps]
    on_device = {n: parameters[0].new_full((), n, dtype=torch.float32) for n in set(counts)}
    fused = torch._fused_adamw_ if decoupled_weight_decay else torch._fused_adam_
    fused(
        parameters, gradients, means, squares, [], [on_device[n] for n in counts],
        amsgrad=False, maximize=bool(options["maximize"]), **numbers,
    )  # fmt: skip
    torch._foreach_add_(steps, steps[0].new_ones(()), alpha=1)
    _mark_changed(parameters)


def _sgd(*lists: list[Tensor], **options: Any) -> None:
    numbers = _numbers(options, "lr", "momentum", "dampening", "weight_decay")
    if len(lists) != 3 or not (numbers["momentum"] or numbers["weight_decay"]):
        raise Unsupported  # without either, stock passes only once too
    parameters, gradients, velocities = lists
    velocities = velocities if numbers["momentum"] else []
    if any(velocity is None for velocity in velocities):  # stock makes them, on the first step
        raise Unsupported
    _require_alike(parameters, gradients, *([velocities] if numbers["momentum"] else []))
    flags: dict[str, Any] = {flag: bool(options[flag]) for flag in ("nesterov", "maximize")}
    torch._fused_sgd_(parameters, gradients, velocities, is_first_step=False, **flags, **numbers)
    _mark_changed(parameters)


def _numbers(options: dict[str, Any], *names: str) -> dict[str, Any]:
    if torch.is_grad_enabled() or any(options.get(name) is not None for name in _UNSET):
        raise Unsupported
    for name in _LEFT_TO_STOCK:
        if options.get(name):
            raise Unsupported(name.replace("_", " "))
    for name in names:
        if isinstance(options[name], Tensor):
            raise Unsupported(f"{name} is a tensor")
    return {name: options[name] for name in names}


def _require_alike(parameters: list[Tensor], *companions: list[Tensor]) -> None:
    """The kernels walk all the tensors of a parameter as flat memory, and check little."""
    require_eager()
    if not parameters:
        raise Unsupported
    dtype, device = parameters[0].dtype, parameters[0].device
    if dtype not in (torch.float32, torch.float64) or device.type not in ("cpu", "cuda"):
        raise Unsupported(f"{dtype} parameters on {device.type}")
    # GNU OpenMP hangs after a fork, and a model this small may not be using it otherwise.
    if os.getpid() != _FIRST_PROCESS and torch.get_num_threads() > 1:
        _require_a_large_one(parameters)
    for tensors in zip(parameters, *companions, strict=True):
        shape, contiguous = tensors[0].shape, True
        for tensor in tensors:
            if type(tensor) not in PLAIN_TYPES or tensor.layout is not torch.strided:
                raise Unsupported("tensor subclasses or sparse tensors")
            if tensor.dtype is not dtype or tensor.shape != shape or tensor.device != device:
                raise Unsupported("mixed dtypes, shapes or devices")
            contiguous = contiguous and tensor.is_contiguous()
        if not contiguous and not (
            len({tensor.stride() for tensor in tensors}) == 1
            and torch.ops.aten.is_non_overlapping_and_dense.default(tensors[0])
        ):
            raise Unsupported("gradients or state laid out unlike their parameters")


def _require_a_large_one(parameters: list[Tensor]) -> None:
    if all(parameter.numel() <= _STOCK_GRAIN for parameter in parameters):
        raise Unsupported


def _mark_changed(parameters: list[Tensor]) -> None:
    """The kernels do not, and autograd would then use a stale graph without its usual error."""
    torch.autograd.graph.increment_version(parameters)
