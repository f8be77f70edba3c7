"""3x3 convolutions by Winograd's minimal filtering: 16 products for 2x2 outputs, in place of 36.

Patches of the image are transformed, multiplied as sixteen 1x1 convolutions, and transformed
back. Every factor is 1 or a half, so the rounding error stays that of the direct sum.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch

from torchpace.ops.jit import helper
from torchpace.ops.layers.instructions import (
    BYTES,
    INDEX,
    VECTOR,
    Tables,
    instructions,
    load,
    store,
)
from torchpace.ops.layers.packing import Packed
from torchpace.ops.layers.products import add_to_weights, compute_outputs
from torchpace.ops.layers.schedules import Schedule
from torchpace.ops.layers.windows import Axis, Window, divide_up
from torchpace.ops.team import share

POINTS = 16
_INPUT = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_OUTPUT = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])
_FILTER = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
_IN_EVERY_OUTPUT = 5  # the point that carries the bias

FILTER_TO_POINTS = torch.from_numpy(np.kron(_FILTER, _FILTER))  # [point, tap]


class Patches(NamedTuple):
    """A slab's patches, in chunks of as many as the 1x1 schedule has positions."""

    chunks: int = 0
    inputs: int = 0  # for each patch, the offsets of its 4x4 inputs
    outputs: int = 0  # and of its 2x2 outputs
    points: int = 0  # the offset of each point's 1x1 convolution in a thread's own memory
    point_bytes: int = 0


def cut_into_patches(
    window: Window, inputs: Packed, outputs: Packed, most: int, threads: int, tables: Tables
) -> tuple[Patches, Packed, Packed]:
    """The patches in chunks of at `most`, and where one point of a chunk lies on either side."""
    counts = [divide_up(axis.outputs, 2) for axis in window]
    around = Window(Axis(a.inputs, n, 4, 2, a.padding, 1) for a, n in zip(window, counts))
    within = Window(Axis(a.outputs, n, 2, 2, 0, 1) for a, n in zip(window, counts))
    patches = inputs.blocks * around.outputs
    chunks = threads * divide_up(patches, most * threads)
    size = divide_up(patches, chunks)
    spare = ((0, chunks * size - patches), (0, 0))
    first = Packed.at(0, 1, inputs.channels, size)
    second = Packed.at(first.block_step, 1, outputs.channels, size)
    point_bytes = first.block_step + second.block_step
    addresses = tables.addresses(
        np.pad(inputs.offsets(around.reads()), spare, constant_values=inputs.padding),
        np.pad(outputs.offsets(within.reads()), spare, constant_values=outputs.padding),
        np.arange(POINTS) * point_bytes,
    )
    return Patches._make((chunks, *addresses, point_bytes)), first, second


def _transform(matrix: np.ndarray, to_points: bool) -> Any:
    """A helper that takes each patch of a chunk to `matrix @ patch @ matrix.T`."""
    size = matrix.shape[1]
    entry_bytes = 4 * matrix.shape[int(to_points)] ** 2

    def combine(builder: Any, values: Any) -> list[Any]:
        sums = []
        for factors in matrix:
            added = [value for value, factor in zip(values, factors) if factor > 0]
            taken = [value for value, factor in zip(values, factors) if factor < 0]
            start = functools.reduce(builder.fadd, added) if added else VECTOR(None)
            sums.append(functools.reduce(builder.fsub, taken, start))
        return sums

    @instructions
    def patch(builder: Any, source: Any, source_table: Any, target: Any, target_table: Any) -> None:
        def read(cell: int) -> Any:
            return load(builder, VECTOR, source, load(builder, INDEX, source_table, 4 * cell))

        rows = [
            combine(builder, [read(row * size + n) for n in range(size)]) for row in range(size)
        ]
        for column, values in enumerate(zip(*rows)):
            for row, value in enumerate(combine(builder, values)):
                at = load(builder, INDEX, target_table, 4 * (row * len(matrix) + column))
                store(builder, value, target, at)

    @helper
    def chunk_of_patches(
        scratch: int, image: Packed, table: int, chunk: int, own: int, side: Packed, points: int
    ) -> None:
        for channel in range(image.channels):
            pixels = scratch + image.start + channel * image.channel_step
            for n in range(side.positions):
                point = own + side.start + channel * side.channel_step + n * BYTES
                entry = table + (chunk * side.positions + n) * entry_bytes
                patch(
                    (pixels, entry, point, points) if to_points else (point, points, pixels, entry)
                )

    return chunk_of_patches


_from_inputs, _from_outputs = _transform(_INPUT, True), _transform(_OUTPUT.T, True)
_to_outputs = _transform(_OUTPUT, False)


@helper
def filter_patches(
    member: int,
    members: int,
    plan: Schedule,
    patches: Patches,
    images: tuple[Packed, Packed],
    memory: tuple[int, int],
    weights: tuple[int, int, int, bool],
) -> None:
    """Compute the outputs from weights of shape [point, output, input], or add to those weights."""
    (inputs, outputs), (scratch, own), (weight, bias, bias_step, summing) = images, memory, weights
    weight_bytes, alone = 4 * inputs.channels * outputs.channels, np.intp(1)
    no_bias = patches.points  # whose first entry is zero
    first, last = share(patches.chunks, member, members)
    for chunk in range(first, last):
        _from_inputs(scratch, inputs, patches.inputs, chunk, own, plan.first, patches.points)
        if summing:
            _from_outputs(
                scratch, outputs, patches.outputs, chunk, own, plan.second, patches.points
            )
        for point in range(POINTS):
            values, matrix = own + point * patches.point_bytes, weight + point * weight_bytes
            if summing:
                add_to_weights(alone - 1, alone, plan, values, matrix)
            else:
                start, step = (bias, bias_step) if point == _IN_EVERY_OUTPUT else (no_bias, 0)
                compute_outputs(alone - 1, alone, plan, values, matrix, start, step)
        if not summing:
            _to_outputs(scratch, outputs, patches.outputs, chunk, own, plan.second, patches.points)
