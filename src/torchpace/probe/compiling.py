"""Keeps the probe out of torch.compile's way, and counts what it compiles."""

from __future__ import annotations

import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any, Iterator

from torchpace.boot.imports import before_import, when_imported
from torchpace.probe.models import Models
from torchpace.probe.patches import Patch
from torchpace.probe.recorder import Recorder
from torchpace.recording import notes, tallies

_OURS = ("torchpace.probe", "torchpace.boot", "torchpace.recording", "torchpace.machine")


class Compiling:
    """Module calls are watched only until something is compiled: Dynamo guards on `__call__`."""

    def __init__(self, recorder: Recorder, models: Models) -> None:
        self._recorder, self._module_calls = recorder, models.calls
        self._in_use = False
        self._graphs = 0
        # As it is imported, Dynamo notes what an unpatched call looks like.
        before_import("torch._dynamo", models.calls.remove)
        when_imported("torch._dynamo", recorder.guarded(self._dynamo_imported, "torch.compile"))

    def _dynamo_imported(self, dynamo: ModuleType) -> None:
        if not self._recorder.active:
            return
        self._dynamo = dynamo
        if any(getattr(dynamo.eval_frame, "cached_backends", {}).values()):  # compiled already
            self._step_aside()
        else:
            self._module_calls.apply()
            Patch(self._recorder, dynamo.eval_frame.OptimizeContext, "__init__", self._step_aside)

    def _step_aside(self, *_: Any, **__: Any) -> None:
        if self._in_use:
            return
        self._in_use = True
        self._module_calls.remove()
        for name, module in list(sys.modules.items()):
            if name.startswith(_OURS):
                for code in _codes_in(vars(module), name):
                    self._dynamo.eval_frame.skip_code(code)
        self._recorder.note_once(notes.COMPILE)
        self._recorder.on_flush.append(self._recorder.guarded(self._count, "compile counts"))

    def _count(self) -> None:
        graphs = self._dynamo.utils.counters.get("stats", {}).get("unique_graphs", 0)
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
