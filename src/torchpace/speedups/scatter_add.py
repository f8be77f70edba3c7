"""Adds rows into a table by index in one loop: embeddings' gradients, `index_add`, `scatter_add`.

## What it does

Stock torch calls an operator for each row, or sorts the index first. Here each thread owns some of
the table's rows and adds to them in stock's order. Graph networks sum their messages this way.

## When it applies

Along the first axis of contiguous float32 tensors, on Linux, on an x86 CPU with AVX2.

## Falls back

For other axes, types and layouts, for an `alpha`, and for `scale_grad_by_freq`.
"""

import torch
import torch.nn.functional as F

from torchpace.speedups.engine.overrides import register_overrides, with_gradients
from torchpace.speedups.engine.registry import Exactness


def _example() -> list[torch.Tensor]:
    table, rows, index = torch.randn(9, 20), torch.randn(40, 20), torch.randint(9, [40])
    return [
        table.index_add(0, index, rows),
        table.scatter_add(0, index[:, None].expand(40, 20), rows),
        *with_gradients(lambda weight: F.embedding(index, weight, padding_idx=2), table),
    ]


register_overrides("scatter-add", Exactness.IDENTICAL, "torchpace.ops.scatter", example=_example)
