"""When a process loads compiled kernels. Importing this module does not import numba."""

import importlib
import sys
from typing import Any

from torchpace.boot.collector import no_collection

# Loading numba takes about as long as this much of the work that kernels save.
LOAD_AFTER_US = 400_000


class KernelsUnavailable(RuntimeError):
    """Kernels would cost this process more than they save."""


class LazyKernels:
    """A module of kernels that is loaded once stock code has done enough of its work.

    The work is counted from calls and shapes and never timed, so that two runs of a script
    change over at the same call and round alike.
    """

    def __init__(self, module: str, after_us: float = LOAD_AFTER_US) -> None:
        self.name = module
        self.remaining_us = after_us
        self.module: Any = None

    def after(self, saved_us: float) -> Any:
        """The module, or None while stock code should run.

        `saved_us` is a fixed estimate of what the kernels would save on this call.
        """
        if self.module is None:
            self.remaining_us -= saved_us
            if self.remaining_us <= 0:
                self.load()
        return self.module

    def load(self) -> Any:
        """The module, loaded now."""
        if self.module is None:
            module = import_kernels(self.name)
            if sys.modules["numba"].config.DISABLE_JIT:
                raise KernelsUnavailable("NUMBA_DISABLE_JIT is set")
            if sys.modules["torchpace.ops.jit"].uncached:
                raise KernelsUnavailable("no folder to keep kernels in; set NUMBA_CACHE_DIR")
            self.prepare(module)
            self.module = module
        return self.module

    def prepare(self, module: Any) -> None:
        """For a subclass to call its kernels once, so that they load now and not at first use."""


def import_kernels(module: str) -> Any:
    """Import a module of kernels at once, for callers that have no stock code to fall back on."""
    with no_collection():  # numba's many new objects would set off passes over the user's data
        return importlib.import_module(module)
