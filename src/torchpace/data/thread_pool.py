"""Threads that work side by side, so that each must keep torch's operators to itself."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING

import torch

from torchpace.machine.threads import native_pools

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController


def thread_pool(size: int, device: int | None = None) -> ThreadPoolExecutor:
    """`device` is the accelerator for which they pin memory."""
    return ThreadPoolExecutor(size, "torchpace-data", _set_up_thread, (_openmp(), device))


@cache
def _openmp() -> "ThreadpoolController":
    return native_pools("openmp")


def _set_up_thread(openmp: "ThreadpoolController", device: int | None) -> None:
    # Each thread would start its own team. torch's setter changes other threads too, and its
    # getter must come first, because torch sets a thread up on first use.
    torch.get_num_threads()
    openmp.limit(limits=1)
    if device is not None:
        torch.accelerator.set_device_index(device)
