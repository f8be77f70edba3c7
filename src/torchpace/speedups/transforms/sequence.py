"""Take an image through a list of transforms, by their recipes where they have one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.modules import module as modules

from torchpace.speedups.engine.fallback import Unsupported
from torchpace.speedups.transforms.draws import Draws
from torchpace.speedups.transforms.pending import Pending


class Recipe(NamedTuple):
    follow: Callable[[Any, Pending, Draws], None]
    is_v2: bool
    ahead: bool | None  # `Pending.ahead` up to here; None takes it from the transforms that follow
    methods: list[str]  # those, besides `forward`, whose work the recipe does


KNOWN: dict[type, Recipe] = {}


def run(steps: Sequence[Any], pending: Pending, draws: Draws, after: bool = False) -> None:
    watched = modules._global_forward_hooks or modules._global_forward_pre_hooks
    plan = []
    for step in reversed(steps):
        recipe = KNOWN.get(type(step))
        if recipe is None or (isinstance(step, torch.nn.Module) and (watched or _is_altered(step))):
            recipe, after = None, False
        elif recipe.ahead is not None:
            after = recipe.ahead
        plan.append((step, recipe, after))
    for step, recipe, pending.ahead in reversed(plan):
        if recipe and pending.is_ready_for(recipe.is_v2):
            try:
                recipe.follow(step, pending, draws)
                continue
            except Unsupported:
                pass
        pending.image = step(pending.result())


def _is_altered(step: torch.nn.Module) -> Any:
    return (
        step._forward_hooks
        or step._forward_pre_hooks
        or step._backward_hooks
        or step._compiled_call_impl
        or getattr(step.forward, "__module__", "")[:12] != "torchvision."
        or has_foreign_parts(step)
    )


def has_foreign_parts(step: Any) -> bool:
    """Has the user put a method of their own on this transform or on its class?"""
    for name in KNOWN[type(step)].methods:
        if getattr(getattr(step, name), "__module__", "")[:12] != "torchvision.":
            return True
    return False
