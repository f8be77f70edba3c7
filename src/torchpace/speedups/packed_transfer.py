"""Send a dataset of many tensors to spawned workers as a few blocks of shared memory.

## What it does

Under the `spawn` and `forkserver` start methods (the defaults on Windows, macOS and Python 3.14),
torch gives every tensor in a dataset its own shared-memory file. A long list of them takes minutes
for each worker in each epoch, or dies with "too many open files". This copies them once into a few
blocks, frees the originals, and sends each worker a table of where they are.

Every tensor keeps its values, its strides and a storage of its own size. Views still alias each
other, and an in-place edit reaches the parent and the other workers, as it does in stock torch.
The blocks do not count against `/dev/shm` and have no file name, so none outlives a killed job.

## When it applies

To any process started with `spawn` or `forkserver` whose arguments hold 32 or more tensors.
`fork` sends nothing, and is left alone.

## Falls back

Sparse, quantized, nested and CUDA tensors, and those already in shared memory, go torch's way. On
a torch whose storages cannot be repointed, so does a tensor with a view outside the dataset.
"""

import contextlib
import functools
import sys
from multiprocessing import connection, context, reduction
from multiprocessing.process import BaseProcess
from typing import Any

from torchpace.speedups.engine.checks import require_known_torch
from torchpace.speedups.engine.fallback import Speedup
from torchpace.speedups.engine.registry import Exactness, register

_FEWEST_TENSORS = 32
_SLOW_TO_PACK = 10_000
_TO_FOLLOW = "_torchpace_parcel"


@register("packed-transfer", Exactness.IDENTICAL, example=None)
def install(speedup: Speedup) -> None:
    require_known_torch()
    stock_dump, stock_start = reduction.dump, BaseProcess.start

    @speedup.guarded
    def packed(parcel: Any) -> Any:
        contents = parcel.packed()
        speedup.applied()
        return contents

    # Not `speedup.replace`: pickling runs the user's code, so it cannot be tried a second time.
    def dump(value: Any, file: Any, protocol: int | None = None) -> None:
        if not isinstance(value, BaseProcess):
            return stock_dump(value, file, protocol)
        from torchpace.data.transfer.pickler import Call, SharedTensorPickler, receive_later

        file.flush()  # on Windows the child is already running, and can start on its imports
        parcel = SharedTensorPickler(value, protocol)
        if not parcel.tensors:
            file.write(parcel.stream.getbuffer())
        elif len(parcel.tensors) >= _SLOW_TO_PACK and sys.platform != "win32":
            receiver, sender = connection.Pipe(duplex=False)
            setattr(context.get_spawning_popen(), _TO_FOLLOW, (parcel, receiver, sender))
            stock_dump(Call(receive_later, receiver), file, protocol)
        else:
            contents = packed(parcel) if len(parcel.tensors) >= _FEWEST_TENSORS else None
            stock_dump(contents or parcel.unpacked(), file, protocol)

    @functools.wraps(stock_start)
    def start(process: Any) -> None:
        """A large parcel is packed while the child imports torch, and sent after it."""
        stock_start(process)
        if to_follow := vars(process._popen).pop(_TO_FOLLOW, None):
            parcel, receiver, sender = to_follow
            receiver.close()
            with sender, contextlib.suppress(BrokenPipeError):  # a dead child is the caller's news
                sender.send(packed(parcel) or parcel.unpacked())

    speedup.assign(BaseProcess, "start", start)
    speedup.assign(reduction, "dump", dump)
