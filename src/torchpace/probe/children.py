"""Processes that the script starts, and the weights that it means to share with them."""

from __future__ import annotations

import weakref
from multiprocessing.process import BaseProcess
from typing import Any

import torch

from torchpace.boot.torch_private import WORKER_LOOP
from torchpace.probe.recorder import Recorder
from torchpace.recording import notes

_PARAMETERS_FOLLOWED = 64


class SharedWeights:
    """Notices a worker's shared parameters being rebound to private memory."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._shared_models: list[weakref.ref[torch.nn.Module]] = []
        self._followed: list[Any] = []
        recorder.before(torch.nn.Module, "share_memory", self._shared)
        recorder.after(torch.nn.utils, "vector_to_parameters", self._check)
        recorder.before(BaseProcess, "start", self._starting)
        recorder.before(BaseProcess, "_bootstrap", self._in_child)
        recorder.on_flush.append(recorder.guarded(self._check, "shared weights"))

    def _shared(self, model: torch.nn.Module) -> None:
        self._shared_models = [*self._shared_models[-8:], weakref.ref(model)]
        self._recorder.note_once(notes.SHARED_MODEL)

    def _starting(self, process: Any) -> None:
        target = getattr(process, "_target", None)
        if getattr(target, "__name__", "") != WORKER_LOOP:
            self._recorder.note_once(notes.STARTED_PROCESS)

    def _in_child(self, process: Any, *_: Any, **__: Any) -> None:
        given = [*getattr(process, "_args", ()), *getattr(process, "_kwargs", {}).values()]
        given += [*vars(process).values(), *(model() for model in self._shared_models)]
        # torch.multiprocessing.spawn passes the user's arguments as one tuple.
        given += [member for value in given if type(value) is tuple for member in value[:16]]
        models = {id(value): value for value in given if issubclass(type(value), torch.nn.Module)}
        shared = [
            p for model in models.values() for p in model.parameters() if _in_shared_memory(p)
        ]
        self._followed = [weakref.ref(parameter) for parameter in shared[:_PARAMETERS_FOLLOWED]]

    def _check(self, *_: Any, **__: Any) -> None:
        parameters = [parameter() for parameter in self._followed]
        lost = sum(p is not None and not _in_shared_memory(p) for p in parameters)
        if lost:
            self._followed = []
            self._recorder.note_once(notes.REBOUND, lost)


def _in_shared_memory(parameter: Any) -> bool:
    is_plain = type(parameter) is torch.nn.Parameter and parameter.layout == torch.strided
    return is_plain and parameter.device.type == "cpu" and parameter.is_shared()
