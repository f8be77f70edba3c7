"""What `GradScaler` does for float16, with no line of it in the script.

The loss is scaled inside `backward`, and gradients are scaled back before that returns. Scales are
powers of two, so this changes no bit of a gradient that is being accumulated.
"""

import inspect
import weakref
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from torchpace.boot import torch_private
from torchpace.boot.patching import Function
from torchpace.speedups.engine.fallback import Speedup, Unsupported

_FIRST_SCALE, _LARGEST_SCALE, _GROW_AFTER_STEPS = 2.0**12, 2.0**24, 2000
_BACKWARD = inspect.signature(torch.autograd.backward)


class LossScaler:
    def __init__(self, speedup: Speedup) -> None:
        self.scale, self._good_steps = _FIRST_SCALE, 0
        self._is_needed = self._is_inside = False
        # As of the last backward pass: clipping by value would hide it.
        self._overflowed: weakref.WeakKeyDictionary[Optimizer, bool] = weakref.WeakKeyDictionary()
        self._hidden: list[tuple[Tensor, Tensor | None]] = []
        speedup.before(Optimizer, "add_param_group", self._add_optimizer)
        speedup.around(torch.autograd, "backward", self._backward)
        speedup.undo.callback(register_optimizer_step_pre_hook(self._before_step).remove)
        speedup.undo.callback(register_optimizer_step_post_hook(self._after_step).remove)

    def add(self, model: nn.Module) -> None:
        stepped = set(_weights(*self._overflowed))
        if any(weight.requires_grad and weight not in stepped for weight in model.parameters()):
            raise Unsupported("no optimizer holds some weights, so an overflow cannot be skipped")
        self._is_needed = True

    def _add_optimizer(self, optimizer: Optimizer, *_: object, **__: object) -> None:
        self._overflowed.setdefault(optimizer, False)

    def _backward(self, stock: Function, /, *args: object, **kwargs: object) -> None:
        named = _BACKWARD.bind(*args, **kwargs).arguments
        loss, is_wanted = named["tensors"], self._is_needed and not self._is_inside
        is_plain = named.get("grad_tensors") is None and not named.get("create_graph")
        if not (is_wanted and is_plain and getattr(loss, "grad_fn", None) and loss.numel() == 1):
            return stock(*args, **kwargs)
        # Reentrant checkpointing hides weights from the graph.
        leaves = {*_leaves_under(loss), *_weights(*self._overflowed)}
        _multiply(leaves, self.scale)
        self._is_inside = True
        try:
            stock(**named | {"grad_tensors": torch.full_like(loss, self.scale)})
        finally:
            self._is_inside = False
            _multiply(leaves, 1 / self.scale)
        for optimizer in self._overflowed:
            self._overflowed[optimizer] = _overflows(optimizer)

    def _before_step(
        self, optimizer: Optimizer, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> tuple[tuple[object, ...], dict[str, object]] | None:
        closure = args[1] if args[1:] else kwargs.get("closure")
        if not callable(closure):
            self._skip_if_overflowed(optimizer)
            return None

        def checked() -> object:
            loss = closure()
            self._skip_if_overflowed(optimizer)
            return loss

        if args[1:]:
            return (args[0], checked, *args[2:]), kwargs
        return args, kwargs | {"closure": checked}

    def _skip_if_overflowed(self, optimizer: Optimizer) -> None:
        """Optimizers leave a weight that has no gradient alone, with its momentum and step count.

        The scale changes only here, where the ranks of DDP agree on it.
        """
        if not self._is_needed:
            return
        if self._overflowed.get(optimizer) or _overflows(optimizer):
            for weight in _weights(optimizer):
                self._hidden.append((weight, weight.grad))
                weight.grad = None
            self.scale, self._good_steps = max(self.scale / 2, 1.0), 0
        else:
            self._good_steps += 1
            if self._good_steps % _GROW_AFTER_STEPS == 0:
                self.scale = min(2 * self.scale, _LARGEST_SCALE)
        self._overflowed[optimizer] = False

    def _after_step(self, *_: object) -> None:
        while self._hidden:
            weight, gradient = self._hidden.pop()
            weight.grad = gradient


def _weights(*optimizers: Optimizer) -> list[Tensor]:
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return [weight for group in groups for weight in group["params"]]


def _gradients(leaves: Iterable[Tensor]) -> list[Tensor]:
    gradients = (leaf.grad for leaf in leaves if leaf.grad is not None)
    return [torch_private.stored_values(each) if each.is_sparse else each for each in gradients]


def _multiply(leaves: Iterable[Tensor], factor: float) -> None:
    if gradients := _gradients(leaves):
        torch_private.foreach_mul_(gradients, factor)


def _overflows(optimizer: Optimizer) -> bool:
    return not nn.utils.get_total_norm(_gradients(_weights(optimizer))).isfinite()


def _leaves_under(loss: Tensor) -> Iterator[Tensor]:
    seen, nodes = set(), [loss.grad_fn]
    while nodes:
        node = nodes.pop()
        if node is not None and node not in seen:
            seen.add(node)
            nodes += (below for below, _ in node.next_functions)
            if hasattr(node, "variable"):
                yield node.variable
