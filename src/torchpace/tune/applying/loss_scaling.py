"""What `GradScaler` does for float16, done inside `backward`, so the script sees true gradients."""

import functools
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from torchpace.speedups.engine.fallback import Speedup, Unsupported

_FIRST_SCALE, _LARGEST_SCALE, _GROW_AFTER_STEPS = 2.0**12, 2.0**24, 2000


class LossScaling:
    """Scales are powers of two, so scaling a gradient and scaling it back changes no bit."""

    def __init__(self, speedup: Speedup) -> None:
        self.models: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self.scale, self._good_steps, self._inside = _FIRST_SCALE, 0, False
        backward = functools.partial(self._backward, torch.autograd.backward)
        speedup.replace(torch.autograd, "backward", backward, runs_user_code=True)

    def _backward(
        self, stock: Any, loss: Any, gradient: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        is_plain = isinstance(loss, Tensor) and loss.numel() == 1 and gradient is None
        creates_graph = any(args[1:2]) or kwargs.get("create_graph")
        if self._inside or not self.models or not is_plain or creates_graph or not loss.grad_fn:
            raise Unsupported
        weights = (weight for model in self.models for weight in model.parameters())
        leaves = list({id(leaf): leaf for leaf in (*_leaves_under(loss), *weights)}.values())
        if earlier := _gradients(leaves):
            torch._foreach_mul_(earlier, self.scale)
        self._inside = True
        try:
            stock(loss, torch.full_like(loss, self.scale), *args, **kwargs)
        finally:
            self._inside = False
        if gradients := _gradients(leaves):
            torch._foreach_mul_(gradients, 1 / self.scale)
            self._adapt(gradients)

    def _adapt(self, gradients: list[Tensor]) -> None:
        norms = [norm.to(gradients[0].device) for norm in torch._foreach_norm(gradients)]
        if torch.stack(norms).isfinite().all():
            self._good_steps += 1
            if self._good_steps % _GROW_AFTER_STEPS == 0:
                self.scale = min(2 * self.scale, _LARGEST_SCALE)
        else:
            torch._foreach_zero_(gradients)
            self.scale, self._good_steps = max(self.scale / 2, 1.0), 0


def _gradients(leaves: list[Tensor]) -> list[Tensor]:
    gradients = (leaf.grad for leaf in leaves if leaf.grad is not None)
    return [each._values() if each.is_sparse else each for each in gradients]


def _leaves_under(loss: Tensor) -> Iterator[Tensor]:
    seen: set[Any] = set()
    nodes: list[Any] = [loss.grad_fn]
    while nodes:
        node = nodes.pop()
        if node is not None and node not in seen:
            seen.add(node)
            nodes += (below for below, _ in node.next_functions)
            if hasattr(node, "variable"):
                yield node.variable
