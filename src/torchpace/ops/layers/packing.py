"""Images side by side: a batch in blocks of WIDTH images, each as [channel][position][image].

A row is one position of one block.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.core import cgutils

from torchpace.ops.jit import helper
from torchpace.ops.layers.instructions import (
    BYTES,
    LANE_BITS,
    VECTOR,
    WIDTH,
    exchange,
    instructions,
    load,
    store,
    table_at,
)
from torchpace.ops.layers.windows import PADDING
from torchpace.ops.team import share

_LINE = 64
_PIECE = 64 * WIDTH  # elements that one thread turns at a time


class Packed(NamedTuple):
    """Where a few blocks lie in scratch memory. One more, after them, stands in for padding."""

    start: int
    blocks: int
    channels: int
    positions: int
    channel_step: int
    block_step: int

    @classmethod
    def at(cls, start: int, blocks: int, channels: int, positions: int) -> "Packed":
        # Steps of a power of two would crowd every channel into one set of the cache.
        channel_step = positions * BYTES + (3 * _LINE if positions % 16 == 0 else 0)
        lines = -(-channels * channel_step // _LINE)
        block_step = (lines + (13 - lines) % 32) * _LINE
        return cls(start, blocks, channels, positions, channel_step, block_step)

    @property
    def padding(self) -> int:
        return self.blocks * self.block_step

    @property
    def end(self) -> int:
        return self.start + self.padding + self.block_step

    def offsets(self, positions: np.ndarray | None = None) -> np.ndarray:
        """Where these positions lie within a channel, for one block after another."""
        positions = np.arange(self.positions) if positions is None else positions
        offsets = np.add.outer(np.arange(self.blocks) * self.block_step, positions * BYTES)
        offsets = np.where(positions == PADDING, self.padding, offsets)
        return offsets.reshape(-1, *positions.shape[1:])


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    for bit in LANE_BITS:
        for low in (row for row in range(WIDTH) if not row & bit):
            rows[low], rows[low + bit] = exchange(builder, rows[low], rows[low + bit], bit)
    return rows


def _each_image(builder: Any, images: Any, step: Any, emit: Callable[[int, Any], Any]) -> None:
    for image in range(WIDTH):
        with builder.if_then(builder.icmp_signed(">", images, images.type(image)), likely=True):
            emit(image, builder.mul(step, step.type(image)))


@instructions
def _into_lanes(builder: Any, plain: Any, step: Any, images: Any, packed: Any) -> None:
    """Turn WIDTH elements of each image into WIDTH registers; absent images are zero."""
    rows = [cgutils.alloca_once_value(builder, VECTOR(None)) for _ in range(WIDTH)]
    _each_image(
        builder,
        images,
        step,
        lambda n, at: builder.store(load(builder, VECTOR, plain, at), rows[n]),
    )
    for element, vector in enumerate(_transposed(builder, [builder.load(row) for row in rows])):
        store(builder, vector, packed, element * BYTES)


@instructions
def _out_of_lanes(builder: Any, plain: Any, step: Any, images: Any, packed: Any) -> None:
    rows = _transposed(builder, [load(builder, VECTOR, packed, n * BYTES) for n in range(WIDTH)])
    _each_image(builder, images, step, lambda n, at: store(builder, rows[n], plain, at))


@helper
def turn(
    member: int, members: int, plain: int, images: int, scratch: int, packed: Packed, inward: bool
) -> None:
    """This member's share of copying contiguous images, of WIDTH elements or more, in or out."""
    elements = packed.channels * packed.positions
    run = elements if packed.channel_step == packed.positions * BYTES else packed.positions
    runs, pieces = elements // run, -(-run // _PIECE)
    first, last = share(-(-images // WIDTH) * runs * pieces, member, members)
    for unit in range(first, last):
        whole, piece = divmod(unit, pieces)
        block, channel = divmod(whole, runs)
        present = images - block * WIDTH
        outside = plain + 4 * (block * WIDTH * elements + channel * run)
        inside = scratch + packed.start + block * packed.block_step + channel * packed.channel_step
        for element in range(piece * _PIECE, min(run, (piece + 1) * _PIECE), WIDTH):
            at = min(element, run - WIDTH)  # the last square overlaps the one before
            if inward:
                _into_lanes((outside + 4 * at, 4 * elements, present, inside + BYTES * at))
            else:
                _out_of_lanes((outside + 4 * at, 4 * elements, present, inside + BYTES * at))


@helper
def clear_padding(member: int, members: int, scratch: int, packed: Packed) -> None:
    first, last = share(packed.channels, member, members)
    padding = scratch + packed.start + packed.blocks * packed.block_step
    for channel in range(first, last):
        zeros = table_at(padding + channel * packed.channel_step)
        for lane in range(WIDTH):
            zeros[lane] = 0
