"""Keeps the probe out of torch.compile's way, and counts what it compiles."""

from __future__ import annotations

import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any, Iterator

from torchpace.boot import torch_private
from torchpace.boot.imports import before_import
from torchpace.boot.patching import Order, wrapper_codes
from torchpace.probe.models import Models
from torchpace.probe.recorder import Recorder
from torchpace.recording import notes, tallies

_OURS = ("torchpace.probe", "torchpace.boot", "torchpace.recording", "torchpace.machine")


class Compiling:
    """Module calls are watched only until something is compiled: Dynamo guards on `__call__`."""

    def __init__(self, recorder: Recorder, models: Models) -> None:
        self._recorder, self._models = recorder, models
        self._in_use = False
        self._graphs = 0
        # As it is imported, Dynamo notes what an unpatched call looks like.
        before_import(torch_private.DYNAMO, lambda: models.watch_calls(False))
        recorder.when_imported(torch_private.DYNAMO, self._dynamo_imported)

    def _dynamo_imported(self, _dynamo: ModuleType) -> None:
        eval_frame = torch_private.dynamo_eval_frame
        if any(getattr(eval_frame, "cached_backends", {}).values()):  # compiled already
            self._step_aside()
        else:
            self._models.watch_calls(True)
            self._recorder.before(eval_frame.OptimizeContext, "__init__", self._step_aside)

    def _step_aside(self, *_: Any, **__: Any) -> None:
        if self._in_use:
            return
        self._in_use = True
        self._models.watch_calls(False)
        codes = wrapper_codes(Order.WATCH)
        for name, module in list(sys.modules.items()):
            if name.startswith(_OURS):
                codes += _codes_in(vars(module), name)
        for code in codes:
            torch_private.dynamo_eval_frame.skip_code(code)
        self._recorder.note_once(notes.COMPILE)
        self._recorder.on_flush.append(self._recorder.guarded(self._count, "compile counts"))

    def _count(self) -> None:
        graphs = torch_private.dynamo_counters.get("stats", {}).get("unique_graphs", 0)
        if graphs > self._graphs:
            self._recorder.tally(tallies.COMPILED_GRAPHS, 0, graphs - self._graphs)
        self._graphs = graphs


def _codes_in(namespace: Any, module: str) -> Iterator[CodeType]:
    for value in list(namespace.values()):
        if isinstance(value, FunctionType) and value.__module__ == module:
            yield from _nested(value.__code__)
        elif isinstance(value, type) and value.__module__ == module:
            yield from _codes_in(vars(value), module)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
