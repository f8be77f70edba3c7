"""Runs `nn.GRU`, `nn.LSTM` and `nn.RNN` on the CPU as one compiled loop, forward and backward.

## What it does

Stock torch takes most recurrent layers through autograd one time step at a time, and builds a
whole weight gradient at each. Here a layer is one matrix product for its inputs, one compiled
loop over time, and one product for each weight gradient. The loop runs on torch's own threads.
Dropout between layers draws the same masks.

## When it applies

To float32 layers with any number of layers, one direction or both, `batch_first`, carried state
and packed sequences. Subclasses, hooks, parametrizations and DDP see no difference.

## Falls back

For an LSTM with `proj_size`, other dtypes, autocast, `torch.func`, `torch.compile` and tracing.
Stock also runs where it is as fast: on a few time steps, and on an LSTM whose sequences have one
length, if it needs no gradients or, with AVX-512, has more than two. Double backward and batched
gradients run the layer again with stock code.
"""

import functools
from typing import Any

import torch

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness, register
from torchpace.speedups.recurrent.cells import CELLS, Cell
from torchpace.speedups.recurrent.stack import plan_stack, run_stack


@register("compiled-rnn", Exactness.ROUNDING, example=None)
def install(speedup: Speedup) -> None:
    plan = speedup.guarded(plan_stack)

    def fast(cell: Cell, *arguments: Any, **keywords: Any) -> tuple[torch.Tensor, ...]:
        stack = plan(cell, *arguments, **keywords)
        if stack is None:
            raise Unsupported
        return run_stack(*stack)

    for cell in CELLS:
        # Saving a tensor runs the user's hooks, and checkpointing stops by raising from one.
        speedup.replace(
            torch._VF, cell.operator, functools.partial(fast, cell), runs_user_code=True
        )
