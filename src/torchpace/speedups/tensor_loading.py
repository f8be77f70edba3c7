"""`torch.load` of a file that holds thousands of small tensors.

## What it does

With `weights_only`, its default, `torch.load` reads a file's index with an unpickler written in
Python, which takes far longer than reading a small tensor does. This checks that the index holds
nothing but plain data and tensors, and then has Python's own unpickler read it. Values, strides,
shared storages and `requires_grad` come out as they would have.

The file still cannot run code. The only things that it can call are `OrderedDict` and a function
that builds a tensor, no instruction that sets an object's state is accepted, and a rehearsal
without tensors comes first.

## When it applies

To files of 1,000 or more CPU tensors within lists, tuples and dicts, beside numbers, None and
strings of under 256 bytes, with `map_location` unset or the CPU.

## Falls back

For any other content (such as parameters, NumPy arrays or a module's `state_dict`), for `mmap=True`
and for a damaged file, whose error is then torch's own.
"""

from typing import Any

import torch

from torchpace.speedups.engine.checks import require_known_torch
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness, register

_FEWEST_TENSORS = 1000


@register("tensor-loading", Exactness.IDENTICAL, example=None)
def install(speedup: Speedup) -> None:
    require_known_torch()
    speedup.replace(torch.serialization, "_load", _load)


def _load(archive: Any, *arguments: Any, **named: Any) -> Any:
    if len(archive.get_all_records()) < _FEWEST_TENSORS:
        raise Unsupported
    from torchpace.speedups.archives.plain import load

    return load(archive, *arguments, **named)
