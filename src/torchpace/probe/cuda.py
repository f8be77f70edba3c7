"""Device time from CUDA events, which are only ever queried: nothing here synchronises."""

from __future__ import annotations

from collections import deque
from typing import Any

import torch

from torchpace.probe.models import Models
from torchpace.probe.recorder import Recorder
from torchpace.recording import tallies
from torchpace.recording.schema import Gpu

_STEPS_PER_LOOK = 16


class Cuda:
    """Of every few steps, one is timed: the last step's end, this one's forward, and its end."""

    def __init__(self, recorder: Recorder, models: Models) -> None:
        self._recorder = recorder
        self._steps = self._retries = 0
        self._device: int | None = None
        self._events: list[Any] = []
        self._in_flight: deque[list[Any]] = deque(maxlen=8)
        self._models = models
        self._step_hook = recorder.guarded(self._on_step, "CUDA")
        self._call_hook = recorder.guarded(self._on_model_call, "CUDA")
        recorder.on_some_steps.append(self._start_if_in_use)

    def _start_if_in_use(self, _weight: int) -> None:
        if torch.cuda.is_initialized() and self._step_hook not in self._recorder.on_step:
            self._recorder.on_step.append(self._step_hook)

    def _on_model_call(self) -> None:
        self._models.on_next_call = None
        if len(self._events) == 1 and self._may_record():
            self._record()
            if torch.is_autocast_enabled():
                self._recorder.tally(tallies.AUTOCAST_CALLS)

    def _on_step(self) -> None:
        if not torch.cuda.is_initialized():
            return  # in a forked child
        self._steps += 1
        starts_look = self._steps % _STEPS_PER_LOOK == 2
        if not (starts_look or self._events) or not self._may_record():
            return
        if len(self._events) == 2:
            self._record()
            self._in_flight.append(self._events)
        self._events = []
        if starts_look:
            self._collect()
            self._record()
            self._models.on_next_call = self._call_hook

    def _may_record(self) -> bool:
        """Only on a device that the script already uses: a new context costs it memory."""
        device = torch.cuda.current_device()
        if self._device is None and torch.cuda.memory_reserved(device):
            self._device = device
            self._describe(device)
        return device == self._device and not torch.cuda.is_current_stream_capturing()

    def _record(self) -> None:
        self._events.append(torch.cuda.Event(enable_timing=True))
        self._events[-1].record()

    def _collect(self) -> None:
        tally = self._recorder.tally
        while self._in_flight and all(event.query() for event in self._in_flight[0]):
            last_end, forward, end = self._in_flight.popleft()
            tally(tallies.GPU_BETWEEN_STEPS, 0, last_end.elapsed_time(forward) / 1000)
            tally(tallies.GPU_IN_STEP, 0, forward.elapsed_time(end) / 1000)
        memory = torch.cuda.memory_stats_as_nested_dict(self._device)
        tally(tallies.GPU_MEMORY, 0, memory.get("reserved_bytes", {}).get("all", {}).get("peak", 0))
        retries = memory.get("num_alloc_retries", 0)
        tally(tallies.GPU_ALLOCATOR_RETRIES, 0, max(retries - self._retries, 0))
        self._retries = retries

    def _describe(self, device: int) -> None:
        gpu = torch.cuda.get_device_properties(device)
        matmul = torch.backends.cuda.matmul
        # From torch 2.9, reading the old flag raises once the new one has been set.
        tf32 = matmul.fp32_precision == "tf32" if torch.__version__ >= "2.9" else matmul.allow_tf32
        uuid = str(getattr(gpu, "uuid", ""))
        self._recorder.add(Gpu(device, uuid, gpu.name, gpu.major, gpu.total_memory, tf32))
