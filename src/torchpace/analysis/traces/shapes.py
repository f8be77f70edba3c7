"""What input shapes tell: the bytes that a collective moved, and the batch size."""

import math
import re
from typing import Annotated, Any

import msgspec
import numpy as np

from torchpace.analysis.traces.calls import Calls
from torchpace.analysis.traces.steps import Windows
from torchpace.trace.columns import Inputs
from torchpace.trace.kinds import Kind

Dimension = Annotated[int, msgspec.Meta(ge=0, lt=2**48)]

# Both C++'s spellings, as in "Input type", and ScalarType's, as in "dtype". The first match wins.
ELEMENT_BYTES = {
    "complex.?double": 16,
    "complex.?float|double|long|int64": 8,
    "float8|char|byte|bool|int8": 1,
    "half|float16|short|int16": 2,
    "float|int": 4,
}
# For each layer: which input holds the batch, and the fewest dimensions that a batch has.
BATCHED_INPUT = {
    "aten::conv1d": (0, 3),
    "aten::conv2d": (0, 4),
    "aten::conv3d": (0, 5),
    "aten::conv_transpose2d": (0, 4),
    "aten::linear": (0, 2),
    "aten::embedding": (1, 1),
}
# Time may come first in these, and the trace does not say.
UNKNOWN_LAYOUT = {"aten::lstm", "aten::gru", "aten::rnn_tanh", "aten::rnn_relu"}


def element_bytes(dtype: str) -> int | None:
    sizes = (size for name, size in ELEMENT_BYTES.items() if re.search(name, dtype.lower()))
    return next(sizes, None)


def input_bytes(inputs: Inputs) -> int | None:
    total = 0
    for shape, dtype in zip(map(_shape, _listed(inputs.shapes)), _listed(inputs.types)):
        if shape and (size := element_bytes(str(dtype))):
            total += math.prod(shape) * size
    return total or None


def batch_size(calls: Calls, windows: Windows) -> int | None:
    """The first dimension of what the first layer of a step was given."""
    trace = calls.trace
    layers = calls.operators[
        trace.is_named(calls.operators, {*BATCHED_INPUT, *UNKNOWN_LAYOUT}.__contains__)
    ]
    step = windows.holding_calls(calls, layers)
    layers, step = layers[step >= 0], step[step >= 0]
    in_time_order = np.argsort(trace.start[layers], kind="stable")
    firsts = layers[in_time_order][np.unique(step[in_time_order], return_index=True)[1]]
    sizes = []
    for layer in firsts[:100].tolist():
        position, dimensions = BATCHED_INPUT.get(trace.name_of(layer), (0, math.inf))
        shapes = _listed(trace.inputs[trace.detail[layer]].shapes)[position:]
        if shapes and len(shape := _shape(shapes[0])) >= dimensions:
            sizes.append(shape[0])
    return sorted(sizes)[len(sizes) // 2] or None if sizes else None


def batches_per_step(calls: Calls, windows: Windows) -> int | None:
    """More than one under gradient accumulation, or when the whole trace counts as one step."""
    trace = calls.trace
    if not windows.are_marked:
        updates = trace.of_kind(Kind.OPTIMIZER)
        updates = updates[trace.is_named(updates, lambda name: ".step#" in name)]
        return int(np.bincount(trace.name[updates]).max(initial=0)) or None
    fetches = trace.of_kind(Kind.DATALOADER)
    fetches = fetches[trace.is_named(fetches, lambda name: "(DataLoader)" in name)]
    step = windows.holding_calls(calls, fetches)
    batches = np.sort(np.bincount(step[step >= 0], minlength=len(windows.names)))
    return max(int(batches[(len(batches) - 1) // 2]), 1)


def _listed(json: str) -> list[Any]:
    return msgspec.json.decode(json) if json.startswith("[") else []


def _shape(value: Any) -> list[int]:
    """Empty for a scalar, a list of tensors, or anything else that is not one tensor's shape."""
    try:
        return msgspec.convert(value, list[Dimension], strict=False)
    except msgspec.ValidationError:
        return []
