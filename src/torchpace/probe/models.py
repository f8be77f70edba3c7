"""Top-level calls of models: how many, on what, in which mode, and whether they repeat."""

from __future__ import annotations

import weakref
from time import perf_counter
from typing import Any, Callable

import torch
from torch import nn

from torchpace.probe.layers import Layers
from torchpace.probe.loaders import tally_padding
from torchpace.probe.patches import Patch
from torchpace.probe.recorder import Recorder
from torchpace.probe.stacks import user_site
from torchpace.probe.steps import Cycle, Steps
from torchpace.probe.tensors import digest, tensors_in
from torchpace.recording import tallies
from torchpace.recording.schema import BATCH, EVALUATION, MODEL_CALL, TRAINING, Model


class _Kind:
    """Copies of one model, such as the members of a population, are one kind."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.calls = 0
        self.has_learnt = False
        self.inputs: list[weakref.ref[torch.Tensor]] = []


class _Instance:
    def __init__(self, kind: _Kind) -> None:
        self.kind = kind
        self.has_trained = False
        self.output: object = None


class Models:
    def __init__(self, recorder: Recorder, steps: Steps) -> None:
        self.on_call: list[Callable[[nn.Module], None]] = []
        self.latest: Callable[[], nn.Module | None] = lambda: None
        self._recorder, self._steps = recorder, steps
        self._layers = Layers(recorder)
        self._instances: dict[int, _Instance | None] = {}
        self._forget()
        recorder.on_fork.append(self._forget)
        self.calls = Patch(recorder, nn.Module, "__call__", self._before, self._after, self._wanted)

    def _forget(self) -> None:
        self._inside = False
        self._cycle = Cycle()
        self._kinds: dict[tuple[str, int], _Kind] = {}
        self._instances.clear()

    def _wanted(self, module: nn.Module) -> bool:
        return self._is_watched_layer(module) if self._inside else not self._steps.in_backward

    def _is_watched_layer(self, module: nn.Module) -> bool:
        return type(module) in self._layers.TYPES and id(module) not in self._layers.ignored

    def _before(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if torch._C._get_tracing_state():
            return None
        layer_call = self._layers.before(module, args) if self._is_watched_layer(module) else None
        if self._inside:
            return None, layer_call
        if id(module) not in self._instances:
            self._describe(module)
        instance = self._instances[id(module)]
        if instance is None:
            return None
        self._inside = True
        recorder, kind = self._recorder, instance.kind
        self._follow_mode(module, instance)
        if recorder.timeline.source <= MODEL_CALL and self._cycle.begins_with(kind.number):
            recorder.mark(MODEL_CALL)
        for callback in self.on_call:
            callback(module)
        inputs = list(tensors_in((*args, *kwargs.values()), 2))
        kind.calls += 1
        kind.has_learnt |= torch.is_grad_enabled()
        is_scoring = kind.has_learnt and not torch.is_grad_enabled()
        if inputs and not (is_scoring and recorder.timeline.tag == TRAINING):
            is_batch = inputs[0].dim() > inputs[0].is_floating_point()
            recorder.tally(tallies.ROWS, kind.number, inputs[0].shape[0] if is_batch else 1)
            if recorder.timeline.tag == TRAINING and recorder.timeline.source != BATCH:
                tally_padding(recorder, inputs, kind.calls)
        same_input = bool(inputs) and list(map(id, inputs)) == [id(old()) for old in kind.inputs]
        if not same_input:
            kind.inputs = [weakref.ref(tensor) for tensor in inputs]
        return (instance, same_input, perf_counter()), layer_call

    def _after(self, token: Any, result: Any) -> None:
        model_call, layer_call = token
        if model_call:
            self._inside = False
            self._after_model(*model_call, result)
        if layer_call:
            self._layers.after(layer_call, result)

    def _after_model(
        self, instance: _Instance, same_input: bool, began: float, result: Any
    ) -> None:
        seconds, tally, number = perf_counter() - began, self._recorder.tally, instance.kind.number
        tally(tallies.CALLS, number, seconds)
        output = next(tensors_in(result), None)
        if output is None:
            return
        if output.requires_grad:
            tally(tallies.CALLS_WITH_GRAPH, number, seconds)
        # The output, not the weights' version counters: edits through `.data` leave those alone.
        before, instance.output = instance.output, digest(output)
        if same_input and instance.output is not None:
            tally(
                tallies.REPEATED if before == instance.output else tallies.SAME_INPUT,
                number,
                seconds,
            )

    def _follow_mode(self, module: nn.Module, instance: _Instance) -> None:
        """A model that has trained and is now in eval mode is being evaluated; a teacher is not."""
        timeline = self._recorder.timeline
        if getattr(module, "training", False):  # frozen TorchScript modules have no such flag
            if not instance.has_trained:
                instance.has_trained = True
                self.latest = weakref.ref(module)
            if timeline.tag == EVALUATION:
                timeline.switch(TRAINING)
        elif instance.has_trained and timeline.tag != EVALUATION:
            timeline.switch(EVALUATION)

    def _describe(self, module: nn.Module) -> None:
        """Losses and transforms have no weights, and are not models."""
        self._instances[id(module)] = None
        weakref.finalize(module, self._instances.pop, id(module), None).atexit = False
        parameters = list(nn.Module.parameters(module))
        if not parameters:
            return
        weights = sum(p.numel() for p in parameters if not isinstance(p, nn.UninitializedParameter))
        wrapper = _wrapper_name(module)
        name = type(module.module if wrapper else module).__name__
        if (name, weights) not in self._kinds:
            number = self._layers.next_number()
            self._kinds[name, weights] = _Kind(number)
            device, dtype = parameters[0].device.type, str(parameters[0].dtype)[len("torch.") :]
            self._recorder.add(Model(number, name, weights, user_site(), device, dtype, wrapper))
        self._instances[id(module)] = _Instance(self._kinds[name, weights])


def _wrapper_name(module: nn.Module) -> str:
    if isinstance(module, nn.parallel.DistributedDataParallel):
        return "DDP"
    return "DataParallel" if isinstance(module, nn.DataParallel) and module.device_ids[1:] else ""
