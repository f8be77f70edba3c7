"""`why --trace`: a few steps under torch.profiler, unless the script runs a profiler itself."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import warnings
from typing import Any, Iterator

import torch

from torchpace.boot import torch_private
from torchpace.probe.recorder import Recorder
from torchpace.recording import notes

TRACES_FOLDER = "traces"
# Fixed counts, so that all ranks trace the same steps.
FIRST_STEP = 3
WARM_UP_STEPS = 1
TRACED_STEPS = 4
MOST_ATTEMPTS = 4


class ProfilerWindow:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._profiler: Any = None
        self._attempts = 0
        self._is_ours = self._is_over = self._is_saved = False
        self._steps, self._source = 0, recorder.timeline.source
        self._thread = 0

        autograd = torch.autograd.profiler
        for profiler in (torch.profiler.profile, autograd.profile, autograd.emit_nvtx):
            recorder.before(profiler, "__init__", self._give_way)
        close = recorder.guarded(self._close, "tracing")
        recorder.on_step.append(recorder.guarded(self._on_step, "tracing"))
        recorder.chores.append(self._leave_sampler_out)
        recorder.undo.callback(close)
        recorder.undo.callback(atexit.unregister, close)
        atexit.register(close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=close)  # a loader's workers would trace for ever

    def _on_step(self) -> None:
        if self._source != self._recorder.timeline.source:
            # What were taken for steps were only parts of one.
            self._close(keep=False)
            self._steps, self._source = 0, self._recorder.timeline.source
        self._steps += 1
        if self._profiler is None:
            if self._steps >= FIRST_STEP and not (self._is_over or self._is_saved):
                self._open()
        elif self._is_over or self._profiler.step_num + 1 >= WARM_UP_STEPS + TRACED_STEPS:
            self._close()
        else:
            with self._own_call():
                self._profiler.step()

    def _open(self) -> None:
        self._attempts += 1
        self._is_over = self._attempts >= MOST_ATTEMPTS
        if torch_private.is_profiler_enabled() or torch.utils.data.get_worker_info():
            self._is_over = True
        if self._is_over:
            return
        activities = [torch.profiler.ProfilerActivity.CPU]
        if torch.cuda.is_initialized():
            activities.append(torch.profiler.ProfilerActivity.CUDA)
        self._recorder.is_tracing = True
        self._thread = threading.get_ident()
        with self._own_call():
            profiler = torch.profiler.profile(
                activities=activities,
                schedule=torch.profiler.schedule(wait=0, warmup=WARM_UP_STEPS, active=TRACED_STEPS),
                record_shapes=True,
                profile_memory=True,
                with_stack=sys.getprofile() is None,  # it would unseat the script's cProfile
            )
            profiler.start()
        self._profiler = profiler

    def _close(self, keep: bool = True) -> None:
        """Only the thread that started a profiler can stop it."""
        if self._profiler is None or self._thread != threading.get_ident():
            return
        profiler, self._profiler = self._profiler, None
        try:
            with self._own_call():
                profiler.stop()
                if keep and profiler.step_num > WARM_UP_STEPS:
                    self._save(profiler)
        finally:
            self._recorder.is_tracing = False
            self._recorder.note(notes.TRACED, int(self._is_saved))

    def _save(self, profiler: Any) -> None:
        folder = os.path.join(self._recorder.folder, TRACES_FOLDER)
        os.makedirs(folder, exist_ok=True)
        distributed = torch.distributed
        has_rank = distributed.is_available() and distributed.is_initialized()
        worker = f"rank{distributed.get_rank()}" if has_rank else f"process{os.getpid()}"
        profiler.export_chrome_trace(os.path.join(folder, f"{worker}.pt.trace.json"))
        self._is_saved = True

    def _leave_sampler_out(self) -> None:
        """On the sampler's thread, whose calls would otherwise fill most of the trace."""
        if self._profiler is not None:
            sys.setprofile(None)

    def _give_way(self, *_: Any, **__: Any) -> None:
        if not self._is_ours:
            self._is_over = True
            self._close()

    @contextlib.contextmanager
    def _own_call(self) -> Iterator[None]:
        self._is_ours = True
        is_silenced = "KINETO_LOG_LEVEL" not in os.environ
        if is_silenced:
            os.environ["KINETO_LOG_LEVEL"] = "6"  # or it logs each start and stop
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        finally:
            self._is_ours = False
            if is_silenced:
                del os.environ["KINETO_LOG_LEVEL"]
