"""Turns one Python process into part of a trial."""

from __future__ import annotations

import functools
import gc
import importlib
import multiprocessing
import random
from types import ModuleType
from typing import Any

from torchpace.boot.imports import when_imported
from torchpace.boot.settings import Settings
from torchpace.tune.trial.records import TrialConfig

SEED = 0
_KERNELS_SOONER = 20


def attach(settings: Settings) -> None:
    config = TrialConfig(**settings.trial)
    if config.writable is not None:
        importlib.import_module("torchpace.tune.trial.writes").guard(config.folder, config.writable)
    # Start-up is not timed, and collecting as it makes millions of lasting objects only delays it.
    thresholds = gc.get_threshold()
    if multiprocessing.parent_process() is None:
        gc.set_threshold(200_000)

    def start(torch: ModuleType) -> None:
        if torch.__version__ < (2, 6):
            raise ImportError(f"tune needs torch 2.6 or later, and this is {torch.__version__}")
        torch.manual_seed(SEED)
        timer = importlib.import_module("torchpace.tune.trial.hooks").install(config)
        timer.barrier.on_arrival += [lambda: gc.set_threshold(*thresholds), gc.collect]

    random.seed(SEED)
    when_imported("numpy.random", lambda numpy_random: numpy_random.seed(SEED))
    when_imported("torch", start)
    when_imported("torchpace.ops.loading", _load_kernels_sooner)
    when_imported("wandb", _disable_wandb)


def _load_kernels_sooner(loading: Any) -> None:
    """A short trial must reach the pace that a whole run settles at. Loader workers are daemons."""
    after = loading.LazyKernels.after

    def sooner(kernels: Any, saved_us: float) -> Any:
        if kernels.module is None and not multiprocessing.current_process().daemon:
            saved_us *= _KERNELS_SOONER
        return after(kernels, saved_us)

    loading.LazyKernels.after = sooner


def _disable_wandb(wandb: Any) -> None:
    """The script's own `mode="online"` would win over WANDB_MODE."""
    if init := getattr(wandb, "init", None):
        wandb.init = functools.wraps(init)(
            lambda *args, **kwargs: init(*args, **{**kwargs, "mode": "disabled"})
        )
