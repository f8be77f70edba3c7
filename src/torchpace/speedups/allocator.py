"""Keeps the pages of freed tensors for the next step, so that they are not faulted in again.

## What it does

glibc hands large freed blocks back to the system, and the next step pays a page fault for every
4 KB of its activations and gradients. Here blocks of up to 32 MB come from the heap, which keeps
its free end up to a fifth of the process's peak memory. Under `torchpace run`, larger blocks are
still handed back, but ask for transparent huge pages, so that they fault 512 times less often.

## When it applies

On Linux with glibc; huge pages need glibc 2.35 and a kernel that allows them.

## Falls back

Where `MALLOC_MMAP_THRESHOLD_`, `MALLOC_TRIM_THRESHOLD_` or the like is set.
"""

import ctypes
import os
import re
import sys
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness, register

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_IN_HEAP = 32 << 20  # the most that glibc accepts
_LEAST_KEPT = 2 * _LARGEST_IN_HEAP  # what glibc comes to by itself, once it has freed such a block
_KEPT_SHARE = 0.2
_THEIR_SETTING = r"(?i)malloc[._](mmap_threshold|mmap_max|trim_threshold|top_pad)"


@register("allocator", Exactness.IDENTICAL, example=None)
def install(speedup: Speedup) -> None:
    if sys.platform != "linux":
        return
    import resource

    libc = ctypes.CDLL(None)
    if not hasattr(libc, "gnu_get_libc_version"):
        return
    if re.search(_THEIR_SETTING, " ".join([*os.environ, os.environ.get("GLIBC_TUNABLES", "")])):
        raise Unsupported("the environment sets malloc's thresholds")
    kept = 0

    def follow_peak(*_: Any) -> None:
        nonlocal kept
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        wanted = min(max(_LEAST_KEPT, int(_KEPT_SHARE * peak)), 2**31 - 1)
        if wanted > kept:
            kept = wanted
            libc.mallopt(_M_TRIM_THRESHOLD, kept)

    def after_step(*_: Any) -> None:
        if not torch.compiler.is_compiling():
            follow_peak()

    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_IN_HEAP)
    follow_peak()
    speedup.undo.callback(register_optimizer_step_post_hook(speedup.guarded(after_step)).remove)
    speedup.applied()
