"""`torch.load` of a file that holds thousands of small tensors.

## What it does

With `weights_only`, its default, `torch.load` reads a file's index with an unpickler written in
Python, which takes far longer than reading a small tensor does. This checks that the index holds
nothing but plain data and tensors, and then has Python's own unpickler read it. Values, strides,
shared storages and `requires_grad` come out as they would have.

The file still cannot run code. The only things that it can call are `OrderedDict` and a function
that builds a tensor, no instruction that sets an object's state is accepted, and the index is
first read with placeholders for its tensors, to see that nothing acts on one.

## When it applies

To files of 1,000 or more CPU tensors within lists, tuples and dicts, beside numbers, None and
strings of under 256 bytes, with `map_location` unset or the CPU.

## Falls back

For any other content (such as parameters, NumPy arrays or a module's `state_dict`), for `mmap=True`
and for a damaged file, whose error is then torch's own.
"""

import io
import pickle
import sys
from types import ModuleType
from typing import Any

import torch

from torchpace.boot import torch_private
from torchpace.speedups.engine.checks import require_eager
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness, register

_FEWEST_TENSORS = 1000


def _example() -> object:
    whole, file = torch.arange(24).view(2, 3, 4), io.BytesIO()
    torch.save([whole, whole[1].T, {"x": [torch.rand(2) for _ in range(_FEWEST_TENSORS)]}], file)
    loaded = torch.load(io.BytesIO(file.getvalue()))
    loaded[0] += 1  # its view must follow
    return loaded, loaded[1].stride()


@register("tensor-loading", Exactness.IDENTICAL, example=_example)
def install(speedup: Speedup) -> None:
    speedup.replace(*torch_private.place("load_archive"), _load)


def _load(
    archive: Any,
    map_location: object,
    pickle_module: ModuleType,
    pickle_file: str = "data.pkl",
    overall_storage: object = None,
    **options: object,
) -> object:
    if len(archive.get_all_records()) < _FEWEST_TENSORS:
        raise Unsupported
    require_eager()
    on_cpu = map_location is None or (
        isinstance(map_location, (str, torch.device)) and str(map_location) == "cpu"
    )
    is_usual = (
        pickle_module in (pickle, torch_private.weights_only_unpickler)
        and overall_storage is None
        and set(options) <= {"weights_only", "encoding"}
        and not torch_private.serialization_state.skip_data
        and torch_private.deserializers[0][2] is torch_private.cpu_deserializer
        and archive.has_record("byteorder")
        and archive.get_record("byteorder") == sys.byteorder.encode()
    )
    if not (on_cpu and is_usual):
        raise Unsupported
    from torchpace.data.archives import NotPlain, load_plain

    try:
        return load_plain(archive, archive.get_record(pickle_file))
    except NotPlain:
        raise Unsupported("the file holds more than plain data and CPU tensors") from None
