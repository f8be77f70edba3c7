"""Step boundaries, from optimizers and backward passes."""

from __future__ import annotations

import sys
from typing import Any, Callable, Hashable

import torch

from torchpace.probe.patches import Patch
from torchpace.probe.recorder import Recorder
from torchpace.recording import notes, tallies
from torchpace.recording.schema import BACKWARD, EVALUATION, OPTIMIZER, TRAINING

_OPTIMIZERS_NOTED = 16
_is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)


class Cycle:
    """Finds one step in the turns of several optimizers, or several models."""

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()

    def begins_with(self, member: Hashable) -> bool:
        if self._seen and member not in self._seen:
            self._seen.add(member)
            return False
        self._seen = {member}
        return True


class Steps:
    def __init__(self, recorder: Recorder) -> None:
        self.in_backward = False
        self.on_learning: set[Callable[[], None]] = set()  # each is called once
        self._recorder = recorder
        self._optimizers = Cycle()
        self._noted: set[int] = set()
        self._nodes_made = getattr(torch.autograd, "_get_sequence_nr", None)
        self._nodes_before: int | None = None
        recorder.on_some_steps.append(recorder.guarded(self._count_nodes, "autograd nodes"))
        Patch(recorder, torch.autograd, "backward", self._before_backward, self._after_backward)
        self._hook_optimizers()

    def _hook_optimizers(self) -> None:
        stepped = self._recorder.guarded(self._stepped, "optimizer steps")

        def hook(optimizer: Any, *_: Any) -> None:
            if not _is_compiling():
                stepped(optimizer)

        optimizer_module = sys.modules["torch.optim.optimizer"]
        if hasattr(optimizer_module, "register_optimizer_step_post_hook"):
            self._recorder.undo.append(
                optimizer_module.register_optimizer_step_post_hook(hook).remove
            )
            return
        # Before torch 2.0 there are no hooks, so each class is patched as it is first used.
        patched: set[type] = set()

        def patch_class(optimizer: Any, _: Any) -> None:
            if type(optimizer) not in patched:
                patched.add(type(optimizer))
                Patch(self._recorder, type(optimizer), "step", _first_argument, hook)

        Patch(self._recorder, torch.optim.Optimizer, "__init__", _first_argument, patch_class)

    def _before_backward(
        self, _tensors: Any = None, _gradients: Any = None, *rest: Any, **named: Any
    ) -> Any:
        if self.in_backward:
            return None  # reentrant checkpointing
        self.in_backward = True
        if rest[0] if rest else named.get("retain_graph"):
            self._recorder.tally(tallies.KEPT_GRAPH)
        self._learning()
        return True

    def _after_backward(self, _token: bool, result: Any) -> None:
        self.in_backward = False
        if not isinstance(result, BaseException):
            self._recorder.mark(BACKWARD)

    def _stepped(self, optimizer: Any) -> None:
        if id(optimizer) not in self._noted and len(self._noted) < _OPTIMIZERS_NOTED:
            self._noted.add(id(optimizer))
            self._describe(optimizer)
        self._learning()
        if self._optimizers.begins_with(id(optimizer)):
            self._recorder.mark(OPTIMIZER)

    def _learning(self) -> None:
        while self.on_learning:
            self.on_learning.pop()()
        if self._recorder.timeline.tag == EVALUATION:
            self._recorder.timeline.switch(TRAINING)

    def _count_nodes(self, steps: int) -> None:
        if self._nodes_made and self._recorder.timeline.source >= BACKWARD:
            before, self._nodes_before = self._nodes_before, self._nodes_made()
            if before is not None and self._nodes_before > before:
                per_step = (self._nodes_before - before) / steps
                self._recorder.tally(tallies.GRAPH_NODES, 0, per_step, steps)

    def _describe(self, optimizer: Any) -> None:
        groups = optimizer.param_groups
        parameters = [parameter for group in groups for parameter in group["params"]]
        weights = sum(parameter.numel() for parameter in parameters if parameter.requires_grad)
        fused = " fused" if any(group.get("fused") for group in groups) else ""
        self._recorder.note(notes.OPTIMIZER, weights, type(optimizer).__name__ + fused)
        self._recorder.note(notes.PARAMETER_TENSORS, len(parameters))


def _first_argument(first: Any, *_: Any, **__: Any) -> Any:
    return first
