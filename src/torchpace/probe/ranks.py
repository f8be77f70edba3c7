"""This process's rank, and how long DDP's backward waits for the other ranks."""

from __future__ import annotations

import weakref
from time import perf_counter
from typing import Any

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from torchpace.boot import torch_private, training
from torchpace.boot.training import tensors_in
from torchpace.probe.models import Models
from torchpace.probe.recorder import Recorder
from torchpace.recording import notes, tallies

_WAITS_LISTED = 2000


class RankHooks:
    def __init__(self, recorder: Recorder, models: Models) -> None:
        self._recorder = recorder
        self._waits_us: list[int] = []
        self._listed = 0
        self._ddp: Any = None
        self._rank_noted = False
        if dist.is_available():
            recorder.before(DistributedDataParallel, "__init__", self._follow)
            models.on_new_model.append(self._follow)  # for one made before we attached
            recorder.on_some_steps.append(recorder.guarded(self._note_rank, "ranks"))
            recorder.on_flush.append(self._list_waits)

    def _note_rank(self, _weight: int = 1) -> None:
        if not self._rank_noted and dist.is_initialized():
            self._rank_noted = True
            self._recorder.note(notes.RANK, dist.get_rank(), str(dist.get_world_size()))

    def _follow(self, model: Any, /, *_: Any, **options: Any) -> None:
        if not isinstance(model, DistributedDataParallel):
            return
        if self._ddp is None:
            training.on_backward(self._recorder, self._before_backward, self._after_backward)
        self._ddp = weakref.ref(model)
        self._note_rank()
        if options.get("find_unused_parameters"):
            self._recorder.note_once(notes.FINDS_UNUSED)

    def _before_backward(self, tensors: Any = None, *_: Any, **__: Any) -> Any:
        model = self._ddp()
        # DDP's forward leaves this flag set exactly when the coming backward will all-reduce.
        if model is None or not model.require_forward_param_sync:
            return None
        root = next((tensor for tensor in tensors_in(tensors) if tensor.grad_fn), None)
        if root is None or root.device.type != "cpu":
            return [], None  # the host does not wait for a device's all-reduce
        computed_at: list[float] = []
        engine = torch_private.autograd_engine

        def queue_ahead_of_ddp(*_: Any) -> None:
            # The engine runs these in order once all gradients exist; DDP's own then waits.
            engine.queue_callback(lambda: computed_at.append(perf_counter()))

        return computed_at, root.register_hook(queue_ahead_of_ddp)

    def _after_backward(self, token: Any, _result: Any) -> None:
        computed_at, hook = token
        waited_s = perf_counter() - computed_at[0] if computed_at else 0.0
        if hook:
            hook.remove()
        self._recorder.tally(tallies.ALL_REDUCE_WAIT, 0, waited_s)
        if self._listed < _WAITS_LISTED:
            self._listed += 1
            self._waits_us.append(round(waited_s * 1e6))

    def _list_waits(self) -> None:
        waits_us, self._waits_us = self._waits_us, []
        if waits_us:
            self._recorder.note(notes.ALL_REDUCE_WAITS, text=" ".join(map(str, waits_us)))
