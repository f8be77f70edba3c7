"""Choose the speed-ups that the settings allow, and install them in this process."""

import atexit
import multiprocessing
import sys
from collections.abc import Iterable

import torch

from torchpace.boot.recursion import reserve_frames
from torchpace.boot.settings import Settings
from torchpace.speedups.engine.checks import torch_release
from torchpace.speedups.engine.fallback import Speedup
from torchpace.speedups.engine.log import SpeedupLog
from torchpace.speedups.engine.registry import (
    Declaration,
    Exactness,
    check_names,
    load,
    speedup_names,
)

OLDEST_TORCH = (2, 6)
_log: SpeedupLog | None = None


def accelerate(*, exact: bool = False, off: Iterable[str] = ()) -> SpeedupLog:
    """Apply `torchpace run`'s in-process speed-ups; printing the result shows what applied.

    `exact` keeps only those that are bit-identical, and `off` names any to leave out. Only the
    first call in a process has an effect, and under `torchpace run` the launcher's options hold.
    """
    off = (off,) if isinstance(off, str) else tuple(off)
    check_names(off)
    if _log is None:
        atexit.register(_print_summary)
    return attach(Settings(accelerate=True, exact=exact, off=off))


def attach(settings: Settings) -> SpeedupLog:
    global _log
    if _log is not None:
        return _log
    _log = SpeedupLog(settings.folder)
    if torch_release() < OLDEST_TORCH:
        _log.note("all", "fell back", f"torch {torch.__version__} is older than 2.6")
        return _log
    log = _log
    reserve_frames(Speedup("all", log))
    names = [name for name in speedup_names() if name not in settings.off]
    declared = filter(None, [Speedup(name, log).guarded(load)(name) for name in names])
    # Innermost first, since an `install` may call what others patch.
    for declaration in sorted(declared, key=lambda each: each.order, reverse=True):
        if declaration.exactness is Exactness.IDENTICAL or not settings.exact:
            _install(declaration, Speedup(declaration.name, log, settings.exact, declaration.order))
    return log


def _install(declaration: Declaration, speedup: Speedup) -> None:
    speedup.when_imported(declaration.library, lambda _: declaration.install(speedup))


def _print_summary() -> None:
    if multiprocessing.parent_process() is None:
        print(_log, file=sys.stderr)
