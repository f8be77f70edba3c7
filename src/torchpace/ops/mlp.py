"""A chain of linear layers and activations, for so few rows that each is a vector's product."""

import numpy as np

from torchpace.ops.activations import tanh
from torchpace.ops.handles import dtype_of, is_ordinary, tensor_at
from torchpace.ops.native import Bytes, Floats, Int64s, export, kernel, stack_array
from torchpace.ops.simd import REGISTER_WIDTH, fma, load, load_part, maximum, store_part, sum_lanes
from torchpace.ops.tensors import FLOAT32, Tensor, dim, floats, is_contiguous, numel, sizes

_LINEAR, _TANH = b"LT"
_MOST_ACTIVATIONS = 4096
_WIDTH = REGISTER_WIDTH


@kernel
def _linear(rows: int, source: Floats, weight: Tensor, bias: Tensor, target: Floats) -> None:
    columns, depth = sizes(weight)[0], sizes(weight)[1]
    weights, biases, whole = floats(weight), floats(bias), depth - depth % _WIDTH
    for column in range(columns):
        for row in range(rows):
            left, right = source + row * depth, weights + column * depth
            rest = depth - whole
            sums = load_part(left, whole, _WIDTH, rest) * load_part(right, whole, _WIDTH, rest)
            for at in range(0, whole, _WIDTH):
                sums = fma(load(left, at, _WIDTH), load(right, at, _WIDTH), sums)
            target[row * columns + column] = sum_lanes(sums) + biases[column]


@kernel
def _activate(layer: int, values: Floats, count: int) -> None:
    for at in range(0, count, _WIDTH):
        vector = load_part(values, at, _WIDTH, count - at)
        store_part(values, at, tanh(vector) if layer == _TANH else maximum(0, vector), count - at)


@export
def forward(layers: Bytes, handles: Int64s, count: int) -> bool:
    """`layers` has a letter each, L, T (tanh) or R (ReLU), begins with L and ends with a zero.

    The tensors are the input, each linear layer's weight and bias, and the output.
    """
    for index in range(count):
        tensor = tensor_at(handles, index)
        if not (is_ordinary(tensor) and dtype_of(tensor) == FLOAT32 and is_contiguous(tensor)):
            return False
        if numel(tensor) == 0 or (index < count - 1 and dim(tensor) == 0):
            return False
    first = tensor_at(handles, 0)
    width = sizes(first)[dim(first) - 1]
    rows, source = numel(first) // width, floats(first)
    target = stack_array(_MOST_ACTIVATIONS, np.float32)
    spare = stack_array(_MOST_ACTIVATIONS, np.float32)
    index = 1
    while layers[0]:
        if layers[0] == _LINEAR:
            weight, bias = tensor_at(handles, index), tensor_at(handles, index + 1)
            if dim(weight) != 2 or sizes(weight)[1] != width or dim(bias) != 1:
                return False
            width, index = sizes(weight)[0], index + 2
            if numel(bias) != width or rows * width > _MOST_ACTIVATIONS:
                return False
            if index == count - 1:
                target = floats(tensor_at(handles, index))
            _linear(rows, source, weight, bias, target)
            source, target, spare = target, spare, target
        else:
            _activate(layers[0], source, rows * width)
        layers += 1
    return True
