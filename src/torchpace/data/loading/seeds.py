"""Seeding in workers."""

import itertools
import random
import traceback
from collections.abc import Callable, Iterator

import numpy as np
import torch

from torchpace.boot.patching import Order, Patcher


def batch_seeds(base_seed: float, rank: int) -> Iterator[int]:
    """One for each batch, where timing decides which worker makes it."""
    for number in itertools.count():
        yield hash((base_seed, rank, number)) & (2**63 - 1)


def seed_global_generators(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed >> 31)  # torch takes the low bits, for the same algorithm


def make_first_seeding_quick() -> None:
    """For a new worker. `torch.manual_seed` formats the stack for each kind of accelerator, to show
    if that should later fail to start, and this is most of what starting the worker costs."""
    patcher = Patcher(Order.FAST_PATH, on_fault=lambda _: None)  # `around` reports none

    def manual_seed(stock: Callable[[int], torch.Generator], seed: int) -> torch.Generator:
        with patcher.undo:
            patcher.around(traceback, "format_stack", lambda *_, **__: [])
            return stock(seed)

    patcher.around(torch, "manual_seed", manual_seed)
