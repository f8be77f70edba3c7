"""Steps SGD, Adam, AdamW, Adadelta, RMSprop and Adagrad in one call for all parameters.

## What it does

A stock step calls up to ten operators for each parameter, and each passes over its memory. This
passes once: with our kernel on the CPU, and with torch's fused kernels for SGD, Adam and AdamW on
CUDA. The optimizer's flags, hooks and state stay stock, so checkpoints and pickles do too.

## When it applies

To a parameter group that leaves `fused` and `foreach` unset, and whose tensors are float32 or
float64, on one device. Subclasses that inherit `step` gain too.

## Falls back

For sparse gradients, tensor subclasses, tensors that share memory (as when a parameter is listed
twice), gradients laid out unlike their parameters, a tensor as learning rate, `capturable` and
`differentiable`; and for `amsgrad` on CUDA.
"""

import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, optim

from torchpace.boot import torch_private
from torchpace.ops.update_rule import ADADELTA, ADAGRAD, ADAM, RMSPROP, SGD, UpdateRule
from torchpace.speedups.engine.checks import PLAIN_TYPES, require_eager
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.kernels import handles, load_for_speedup
from torchpace.speedups.engine.registry import Exactness, register

_LEFT_TO_STOCK = ("capturable", "differentiable", "has_complex", "has_sparse_grad")
_UNSET = ("fused", "foreach", "grad_scale", "found_inf")
_LARGEST_OPTION = 1e20  # beyond it, stock may raise that a factor overflows float32

Options = dict[str, Any]
Lists = tuple[list[Tensor], ...]


def _example() -> list[Tensor]:
    weights = []
    momentum = functools.partial(optim.SGD, momentum=0.9)
    for make in (momentum, optim.Adam, optim.AdamW, optim.Adadelta, optim.RMSprop, optim.Adagrad):
        weights.append(torch.randn(5, 9))
        optimizer = make(weights[-1:], lr=0.1, weight_decay=0.1)
        for _ in range(3):
            weights[-1].grad = torch.randn(5, 9)
            optimizer.step()
    return weights


@register("fused-optimizers", Exactness.ROUNDING, example=_example)
def install(speedup: Speedup) -> None:
    kernels = speedup.guarded(load_for_speedup)("torchpace.ops.optimizers")
    rules = {
        "sgd": _sgd,
        "adam": _adam,
        "adadelta": _adadelta,
        "rmsprop": _rmsprop,
        "adagrad": _adagrad,
    }
    if not issubclass(optim.AdamW, optim.Adam):  # as it is from torch 2.7
        rules["adamw"] = lambda options: _adam({**options, "decoupled_weight_decay": True})
    for name, read_rule in rules.items():
        step = functools.partial(_step, kernels and kernels.step, read_rule)
        speedup.replace(sys.modules[f"torch.optim.{name}"], name, step)


# Each of these gives the rule, and how many tensors of state it keeps for each parameter.


def _sgd(options: Options) -> tuple[UpdateRule, int]:
    rule = _rule(SGD, options, momentum="momentum", dampening="dampening", variant="nesterov")
    return rule, int(rule.momentum != 0)


def _adam(options: Options) -> tuple[UpdateRule, int]:
    options.setdefault("decoupled_weight_decay", False)
    rule = _rule(
        ADAM,
        options,
        eps="eps",
        momentum="beta1",
        decay="beta2",
        variant="amsgrad",
        is_decoupled="decoupled_weight_decay",
    )
    if max(rule.momentum, rule.decay) >= 1:  # stock divides by zero
        raise Unsupported
    return rule, 2 + bool(rule.variant)


def _adadelta(options: Options) -> tuple[UpdateRule, int]:
    return _rule(ADADELTA, options, eps="eps", decay="rho"), 2


def _rmsprop(options: Options) -> tuple[UpdateRule, int]:
    rule = _rule(
        RMSPROP, options, eps="eps", momentum="momentum", decay="alpha", variant="centered"
    )
    return rule, 1 + bool(rule.variant) + (rule.momentum > 0)


def _adagrad(options: Options) -> tuple[UpdateRule, int]:
    return _rule(ADAGRAD, options, eps="eps", decay="lr_decay"), 1


def _rule(formula: int, options: Options, **names: str) -> UpdateRule:
    """`names` has torch's name for each field."""
    names.update(lr="lr", weight_decay="weight_decay", maximize="maximize")
    fields: Options = {}
    for field, name in names.items():
        fields[field] = value = options.get(name)
        if not (isinstance(value, (float, int)) and 0 <= value < _LARGEST_OPTION):
            raise Unsupported(f"{name} is a tensor" if isinstance(value, Tensor) else "")
    return UpdateRule(formula, **fields)


def _step(
    step_on_cpu: Callable[..., int] | None,
    read_rule: Callable[[Options], tuple[UpdateRule, int]],
    /,
    *lists: list[Tensor],
    **options: Any,
) -> None:
    """`lists` are parameters, gradients, each kind of state and the step counts, or empty."""
    require_eager()
    if torch.is_grad_enabled() or any(options.get(name) is not None for name in _UNSET):
        raise Unsupported
    for name in filter(options.get, _LEFT_TO_STOCK):
        raise Unsupported(name.replace("_", " "))
    rule, states = read_rule(options)
    if not all(type(each) is list for each in lists):
        raise Unsupported
    lists = tuple(filter(None, lists))
    if len(lists) != 2 + states + (rule.formula != SGD) or len(set(map(len, lists))) != 1:
        raise Unsupported
    if rule.formula == SGD and any(velocity is None for velocity in lists[-1]):
        raise Unsupported  # stock makes them, on the first step
    parameters, gradients = lists[:2]
    if parameters[0].is_cuda:
        _step_on_cuda(rule, lists)
    elif not (step_on_cpu and parameters[0].is_cpu):
        raise Unsupported
    elif not step_on_cpu(
        rule,
        handles([*itertools.chain(*lists)]),
        len(gradients),
        2 + states,
        torch.get_num_threads(),
    ):
        raise Unsupported("tensors that share memory, or differ in type or layout")
    # Or autograd would use a stale graph without its usual error.
    torch.autograd.graph.increment_version(itertools.chain(parameters, *lists[2:]))


def _step_on_cuda(rule: UpdateRule, lists: Lists) -> None:
    shared = {"lr": rule.lr, "weight_decay": rule.weight_decay, "maximize": bool(rule.maximize)}
    if rule.formula == SGD and (rule.momentum or rule.weight_decay):  # else stock passes once too
        _require_alike(lists)
        torch_private.fused_sgd(
            *lists[:2], lists[2] if rule.momentum else [], momentum=rule.momentum,
            dampening=rule.dampening, nesterov=bool(rule.variant), is_first_step=False, **shared,
        )  # fmt: skip
        return
    if rule.formula != ADAM or rule.variant:  # the fused running maximum may skip a NaN
        raise Unsupported
    _require_alike(lists[:4])
    steps = lists[4]
    if not all(step.is_cpu for step in steps):  # reading them would wait for the device
        raise Unsupported("step counts on the device")
    # The kernel wants counts on the parameters' device, where the state must not move.
    counts = [step.item() + 1 for step in steps]
    on_device = {n: lists[0][0].new_full((), n, dtype=torch.float32) for n in set(counts)}
    (torch_private.fused_adamw if rule.is_decoupled else torch_private.fused_adam)(
        *lists[:4], [], [on_device[n] for n in counts],
        beta1=rule.momentum, beta2=rule.decay, eps=rule.eps, amsgrad=False, **shared,
    )  # fmt: skip
    torch_private.foreach_add(steps, steps[0].new_ones(()), alpha=1)


def _require_alike(lists: Lists) -> None:
    """torch's kernels walk all the tensors of a parameter as flat memory, and check little."""
    dtype, device = lists[0][0].dtype, lists[0][0].device
    if dtype not in (torch.float32, torch.float64):
        raise Unsupported(f"{dtype} parameters")
    for tensors in zip(*lists):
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
    spans = sorted((each.data_ptr(), each.nbytes) for each in lists[0])
    if any(start + size > after for (start, size), (after, _) in itertools.pairwise(spans)):
        raise Unsupported("parameters that share memory")
