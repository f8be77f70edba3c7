"""Checks the parameters and samples of small `torch.distributions` in one call each.

## What it does

A distribution checks its parameters when it is made, and each value given to `log_prob`. For a
policy's few numbers that takes longer than the mathematics. This proves that they pass; whatever it
cannot prove goes to stock's checks, which raise the errors.

## When it applies

To small float32, float64 and int64 tensors on the CPU that must be real, positive, between 0 and 1,
a category, or the probabilities of a few categories: so to `Categorical`, `Normal`, `Bernoulli` and
most other univariate distributions, and to their subclasses.

## Falls back

For other constraints, and for a subclass that computes its constraints.
"""

import functools
import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Size, Tensor
from torch.distributions import Categorical, Distribution, Normal, constraints
from torch.distributions.utils import lazy_property

from torchpace.boot import torch_private
from torchpace.boot.patching import Function
from torchpace.boot.torch_private import VALIDATES
from torchpace.speedups.engine.checks import PLAIN_TYPES, require_eager
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.kernels import handles, load_for_speedup
from torchpace.speedups.engine.registry import Exactness, register

if TYPE_CHECKING:
    from torchpace.ops.loader import Kernels

_KERNELS = "torchpace.ops.bounds"
# By the constraint's id: the lowest and highest values, and whether they must be whole.
_BOUNDS = {
    id(constraints.real): (-math.inf, math.inf, False),
    id(constraints.real_vector): (-math.inf, math.inf, False),
    id(constraints.positive): (torch.finfo(torch.float32).tiny, math.inf, False),
    id(constraints.nonnegative): (0, math.inf, False),
    id(constraints.unit_interval): (0, 1, False),
    id(constraints.boolean): (0, 1, True),
}
_SCALAR = Size()
_CATEGORIES = vars(Categorical)["support"]


def _example() -> list[object]:
    policy = Categorical(logits=torch.randn(4, 3), validate_args=True)
    noise = Normal(torch.randn(4), 1.0, validate_args=True)
    results = [policy.log_prob(policy.sample()), noise.log_prob(noise.sample())]
    try:
        return [*results, policy.log_prob(torch.full((4,), 3))]
    except ValueError as error:
        return [*results, str(error)]


@register("distribution-checks", Exactness.IDENTICAL, example=_example, kernels=[_KERNELS])
def install(speedup: Speedup) -> None:
    kernels = load_for_speedup(_KERNELS)
    prove = speedup.attempt(functools.partial(_prove_parameters, kernels))

    def initialize(
        stock: Function,
        self: Distribution,
        batch_shape: Size = _SCALAR,
        event_shape: Size = _SCALAR,
        validate_args: bool | None = None,
    ) -> None:
        is_checked = getattr(self, VALIDATES) if validate_args is None else validate_args
        is_proven = is_checked and prove(lambda _: False, self)
        stock(self, batch_shape, event_shape, False if is_proven else validate_args)
        if is_proven and validate_args is None:
            delattr(self, VALIDATES)
        elif is_proven:
            setattr(self, VALIDATES, validate_args)

    speedup.around(Distribution, "__init__", initialize)
    speedup.replace(
        *torch_private.place("validate_sample"), functools.partial(_prove_sample, kernels)
    )


def _prove_parameters(kernels: "Kernels", self: Distribution) -> bool:
    require_eager()
    attributes = vars(self)
    declared = _declared(self, "arg_constraints")
    if type(declared) is not dict or "arg_constraints" in attributes or VALIDATES in attributes:
        raise Unsupported
    for name, constraint in declared.items():
        in_class = _declared(self, name)
        if name in attributes and (in_class is None or type(in_class) is lazy_property):
            _prove(kernels, attributes[name], constraint)
        elif type(in_class) is not lazy_property:  # stock skips what has not been computed
            raise Unsupported
    return True


def _prove_sample(kernels: "Kernels", self: Distribution, value: Tensor) -> None:
    require_eager()
    if type(value) not in PLAIN_TYPES or not value.is_cpu or value.is_nested:
        raise Unsupported
    shape = self.batch_shape + self.event_shape
    if value.shape[max(value.dim() - len(shape), 0) :] != shape:
        raise Unsupported
    support = _declared(self, "support")
    if "support" in vars(self):
        raise Unsupported
    if support is not _CATEGORIES:
        _prove(kernels, value, support)
    elif not kernels.is_between(handles([value]), 0, torch_private.category_count(self) - 1, True):
        raise Unsupported


def _declared(distribution: Distribution, name: str) -> Any:
    """The attribute as its class has it, without running a property."""
    for kind in type(distribution).__mro__:
        if name in kind.__dict__:
            return kind.__dict__[name]
    return None


def _prove(kernels: "Kernels", value: Tensor, constraint: constraints.Constraint) -> None:
    if type(value) not in PLAIN_TYPES or (
        constraint is constraints.real_vector and not value.dim()
    ):
        raise Unsupported
    if constraint is constraints.simplex:
        holds = kernels.is_simplex(handles([value]))
    else:
        holds = id(constraint) in _BOUNDS and kernels.is_between(
            handles([value]), *_BOUNDS[id(constraint)]
        )
    if not holds:
        raise Unsupported
