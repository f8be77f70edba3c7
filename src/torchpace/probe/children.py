"""Processes that the script starts, and two ways in which they go silently wrong."""

from __future__ import annotations

import hashlib
import sys
import weakref
from multiprocessing.process import BaseProcess
from typing import Any

import torch

from torchpace.boot.imports import when_imported
from torchpace.probe.loaders import Loaders
from torchpace.probe.patches import Patch
from torchpace.probe.recorder import Recorder
from torchpace.recording import notes

_PARAMETERS_FOLLOWED = 64


class SharedWeights:
    """Notices a worker's shared parameters being rebound to private memory."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._shared_models: list[weakref.ref[torch.nn.Module]] = []
        self._followed: list[Any] = []
        Patch(recorder, torch.nn.Module, "share_memory", self._shared)
        Patch(recorder, torch.nn.utils, "vector_to_parameters", self._before_rebinding, self._check)
        Patch(recorder, BaseProcess, "start", self._starting)
        Patch(recorder, BaseProcess, "_bootstrap", self._in_child)
        recorder.on_flush.append(recorder.guarded(self._check, "shared weights"))

    def _shared(self, model: torch.nn.Module) -> None:
        self._shared_models = [*self._shared_models[-8:], weakref.ref(model)]
        self._recorder.note_once(notes.SHARED_MODEL)

    def _starting(self, process: Any) -> None:
        target = getattr(process, "_target", None)
        if getattr(target, "__name__", "") != "_worker_loop":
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

    def _before_rebinding(self, *_: Any, **__: Any) -> bool | None:
        return bool(self._followed) or None

    def _check(self, *_: Any) -> None:
        parameters = [parameter() for parameter in self._followed]
        lost = sum(p is not None and not _in_shared_memory(p) for p in parameters)
        if lost:
            self._followed = []
            self._recorder.note_once(notes.REBOUND, lost)


def _in_shared_memory(parameter: Any) -> bool:
    is_plain = type(parameter) is torch.nn.Parameter and parameter.layout == torch.strided
    return is_plain and parameter.device.type == "cpu" and parameter.is_shared()


class Generators:
    """Notes the first state of each NumPy generator that a worker draws from without seeding."""

    def __init__(self, recorder: Recorder, loaders: Loaders) -> None:
        self._recorder = recorder
        self._undrawn: list[tuple[Any, str]] = []
        when_imported("numpy.random", self._watch_seeding)
        recorder.on_fork.append(recorder.guarded(self._follow, "generators"))
        loaders.on_first_fetch.append(recorder.guarded(self._follow, "generators"))
        recorder.on_flush.append(recorder.guarded(self._check, "generators"))

    def _watch_seeding(self, random: Any) -> None:
        # An explicit seed is the user's choice, even if it is the same in every worker.
        for name in ("seed", "set_state"):
            Patch(self._recorder, random, name, self._seeding)

    def _seeding(self, *_: Any, **__: Any) -> None:
        shared = sys.modules["numpy.random"].mtrand._rand
        self._undrawn = [entry for entry in self._undrawn if entry[0] is not shared]

    def _follow(self, dataset: Any = None) -> None:
        """In a loader's worker this runs again at the first fetch, after all seeding."""
        random = sys.modules.get("numpy.random")
        if random is None:
            return
        candidates = [random.mtrand._rand, *vars(sys.modules["__main__"]).values()]
        owners = [dataset]
        for _ in range(3):
            owners = [
                value
                for owner in owners[:64]
                if type(owner).__dictoffset__ and not issubclass(type(owner), type)
                for value in vars(owner).values()
            ]
            candidates += owners
        kinds = (random.Generator, random.RandomState)
        found = {id(value): value for value in candidates if type(value) in kinds}
        self._undrawn = [(generator, _state_digest(generator)) for generator in found.values()]

    def _check(self) -> None:
        for entry in list(self._undrawn):
            if _state_digest(entry[0]) != entry[1] and entry in self._undrawn:
                self._undrawn.remove(entry)
                self._recorder.note(notes.DREW_FROM, text=entry[1])


def _state_digest(generator: Any) -> str:
    bits = getattr(generator, "bit_generator", None) or generator._bit_generator
    parts = [bits.state["state"].get(key) for key in ("key", "pos", "state", "inc", "counter")]
    plain = [part.tolist() if hasattr(part, "tolist") else part for part in parts]
    return hashlib.sha256(repr(plain).encode()).hexdigest()[:16]
