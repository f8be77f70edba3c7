"""What each Python process of a job does at start-up: wait for `import torch`."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from typing import Callable

from torchpace.boot.imports import before_import, when_imported
from torchpace.boot.settings import Settings, inherited_settings


def attach() -> None:
    settings = inherited_settings()
    if settings.folder:
        when_imported("torch", lambda _: _leave_sign(settings.folder))
    if settings.accelerate:
        before_import("torch", _starter("torchpace.machine.openmp", settings))
        when_imported("torch", _starter("torchpace.speedups.engine.install", settings))
    if settings.plan:
        when_imported("torch", _starter("torchpace.tune.applying.attach", settings))
    if settings.watch or settings.stoppable:
        # Before torch, so that its import is part of the start-up that we explain.
        before_import("torch", _starter("torchpace.probe.attach", settings))
    if settings.trial:
        try:
            importlib.import_module("torchpace.tune.trial.attach").attach(settings)
        except Exception as error:  # noqa: BLE001 - Python would carry on, with files unguarded
            os.write(2, f"torchpace: cannot start the trial: {error!r}\n".encode())
            os._exit(1)


def _leave_sign(folder: str) -> None:
    with contextlib.suppress(OSError):
        open(os.path.join(folder, "attached"), "a").close()


def _starter(module: str, settings: Settings) -> Callable[..., None]:
    def start(*_: object) -> None:
        from torchpace.boot.guard import guarded

        def complain(fault: str) -> None:
            print(f"torchpace: off in this process: {fault}", file=sys.stderr)

        guarded(lambda: importlib.import_module(module).attach(settings), complain)()

    return start
