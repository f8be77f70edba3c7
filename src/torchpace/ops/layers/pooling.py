"""Max-pooling of contiguous float32 maps, one map in each SIMD lane."""

import functools
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numba.core import cgutils

from torchpace.ops.jit import helper, kernel, pointer
from torchpace.ops.layers.instructions import (
    BYTES,
    INDEX,
    VECTOR,
    WIDTH,
    Tables,
    instructions,
    load,
    load_spread,
    rolled_loop,
    store,
    table_at,
)
from torchpace.ops.layers.packing import Packed, turn
from torchpace.ops.layers.windows import PADDING, Window
from torchpace.ops.team import Team, current_team, on_team, share

_READS_FOR_A_TEAM = 1 << 15


class _Layout(NamedTuple):
    """One block of maps; small ones go several to a lane, as its channels."""

    inputs: Packed
    maxima: Packed
    indices: Packed
    plain_indices: int
    thread_bytes: int
    reads: int
    taps: int


@instructions
def _largest(builder: Any, source: Any, reads: Any, taps: Any, maximum: Any, index: Any) -> None:
    """As stock torch chooses: the first of equal values, but the last NaN."""

    def read(tap: Any) -> list[Any]:
        entry = (reads, builder.mul(tap, tap.type(4)))
        offset = builder.mul(load(builder, INDEX, *entry), INDEX(BYTES))
        return [load(builder, VECTOR, source, offset), load_spread(builder, *entry)]

    best = [cgutils.alloca_once_value(builder, first) for first in read(taps.type(0))]
    with rolled_loop(builder, builder.sub(taps, taps.type(1))) as tap:
        new = read(builder.add(tap, tap.type(1)))
        larger = builder.fcmp_ordered(">", new[0], builder.load(best[0]))
        taken = builder.or_(larger, builder.fcmp_unordered("uno", new[0], new[0]))
        for kept, value in zip(best, new):
            builder.store(builder.select(taken, value, builder.load(kept)), kept)
    for kept, place in zip(best, (maximum, index)):
        store(builder, builder.load(kept), place)


@helper
def _work(member: int, members: int, layout: _Layout, lanes: int, addresses: Any) -> None:
    scratch, source, maxima, indices = addresses
    scratch += member * layout.thread_bytes
    inputs, outputs = layout.inputs, layout.maxima
    read, written = inputs.channels * inputs.positions, outputs.channels * outputs.positions
    narrow, alone = table_at(scratch + layout.plain_indices), np.intp(1)
    first, last = share(-(-lanes // WIDTH), member, members)
    for lane in range(first * WIDTH, last * WIDTH, WIDTH):
        count = min(WIDTH, lanes - lane)
        turn(alone - 1, alone, source + 4 * lane * read, count, scratch, inputs, alone > 0)
        for channel in range(inputs.channels):
            values = scratch + channel * inputs.channel_step
            for position in range(outputs.positions):
                reads = layout.reads + 4 * position * layout.taps
                at = scratch + channel * outputs.channel_step + position * BYTES
                _largest(
                    (values, reads, layout.taps, at + outputs.start, at + layout.indices.start)
                )
        turn(alone - 1, alone, maxima + 4 * lane * written, count, scratch, outputs, alone < 0)
        turn(
            alone - 1,
            alone,
            scratch + layout.plain_indices,
            count,
            scratch,
            layout.indices,
            alone < 0,
        )
        wide = numba.carray(pointer(indices + 8 * lane * written), count * written, np.int64)
        for n in range(len(wide)):
            wide[n] = narrow[n]


@kernel
def _pool(team: Team, layout: _Layout, lanes: int, addresses: tuple[int, ...]) -> None:
    on_team(team, _work, (layout, lanes, addresses))


@functools.lru_cache(maxsize=64)
def _layout(window: Window, channels: int) -> tuple[_Layout, Tables]:
    # A tap on padding reads the tap before it once more, or the first, which changes nothing.
    reads = window.reads()
    first = np.where(reads == PADDING, window.inputs, reads).min(1, keepdims=True)
    reads = np.maximum(np.maximum.accumulate(reads, 1), first)
    inputs = Packed.at(0, 1, channels, window.inputs)
    maxima = Packed.at(inputs.block_step, 1, channels, window.outputs)
    indices = maxima._replace(start=maxima.start + maxima.block_step)
    tables = Tables()
    (address,) = tables.addresses(reads)
    plain = indices.start + indices.block_step
    return _Layout(inputs, maxima, indices, plain, indices.end, address, window.taps), tables


def max_pool(
    maps: torch.Tensor, window: Window, in_a_lane: int, shape: tuple[int, ...]
) -> tuple[torch.Tensor, torch.Tensor]:
    """The maxima and their indices. No window may lie wholly on padding."""
    layout, _tables = _layout(window, in_a_lane)
    maxima, indices = maps.new_empty(shape), maps.new_empty(shape, dtype=torch.int64)
    team = current_team() if maxima.numel() * layout.taps >= _READS_FOR_A_TEAM else Team()
    scratch = maps.new_empty(team.size * layout.thread_bytes // 4)
    lanes = maps.numel() // (in_a_lane * layout.inputs.positions)
    _pool(team, layout, lanes, tuple(map(torch.Tensor.data_ptr, (scratch, maps, maxima, indices))))
    return maxima, indices
