"""Starts and ends the probe in one process, and follows it into forks."""

from __future__ import annotations

import atexit
import importlib
import os
import sys
from multiprocessing.process import BaseProcess
from typing import Any

from torchpace.boot.imports import when_imported
from torchpace.boot.settings import Settings
from torchpace.probe.blocking import Blocking
from torchpace.probe.halting import Halting
from torchpace.probe.patches import Patch
from torchpace.probe.recorder import Recorder


def attach(settings: Settings) -> Recorder:
    recorder = Recorder(settings.folder)
    Blocking(recorder)
    if settings.stoppable:
        Halting(recorder)
    recorder.start()
    finish = recorder.guarded(recorder.finish, "finishing")

    def at_exit() -> None:
        finish(getattr(sys, "last_type", type(None)).__name__.replace("NoneType", ""))

    def install(_torch: Any) -> None:
        importlib.import_module("torchpace.probe.hooks").install_hooks(recorder, settings.trace)

    atexit.register(at_exit)
    recorder.undo.append(lambda: atexit.unregister(at_exit))
    # A forked child leaves through os._exit, which skips atexit.
    Patch(recorder, BaseProcess, "_bootstrap", lambda *_, **__: True, lambda *_: finish())
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=recorder.guarded(recorder.restart_after_fork, "fork"))
    when_imported("torch", recorder.guarded(install, "hooks"))
    return recorder


def detach(recorder: Recorder) -> None:
    recorder.finish()
    while recorder.undo:
        recorder.undo.pop()()
