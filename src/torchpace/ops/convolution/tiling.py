"""Splits one axis of a convolution into patches of outputs, and its taps into minimal filters.

Within each phase of the stride, the taps go into pieces of up to three, and each point of each
piece is a term. An axis that would gain nothing has one output to a patch, and a term for each tap.
"""

from typing import NamedTuple

import numpy as np

from torchpace.ops.convolution.spec import Axis, pointwise_axis, round_up, useful_taps
from torchpace.ops.native import Int64s, ceil_div, inline, kernel, stack_array

_MOST_TAPS = 64
_PIECE = 3  # words: its first tap, its points, and its first term
PIECES_WORDS = _PIECE * _MOST_TAPS


class Tiling(NamedTuple):
    """One axis of the inputs or of the outputs."""

    axis: Axis
    gap: int  # between a patch's two outputs; 0 where it has one
    pieces: Int64s
    piece_count: int
    terms: int


@inline
def piece_at(tiling: Tiling, index: int) -> tuple[int, int, int]:
    words = tiling.pieces + _PIECE * index
    return words[0], words[1], words[2]


@inline
def tap_step(tiling: Tiling) -> int:
    return max(tiling.gap * tiling.axis.stride // tiling.axis.dilation, 1)


@inline
def patch_count(tiling: Tiling, outputs: int) -> int:
    return round_up(outputs, 2 * tiling.gap) // 2 if tiling.gap else outputs


@kernel
def _split(axis: Axis, gap: int, pieces: Int64s) -> Tiling:
    first, last = useful_taps(axis)
    step, count, terms = tap_step(Tiling(axis, gap, pieces, gap, gap)), 0, 0
    for phase in range(first, min(first + step, last)):
        tap = phase
        while tap < last:
            left = ceil_div(last - tap, step)
            taps = 1 if not gap else 3 if left == 3 or left > 4 else min(left, 2)
            words = pieces + _PIECE * count
            words[0], words[1], words[2] = tap, taps + (gap > 0), terms
            tap, count, terms = tap + taps * step, count + 1, terms + words[1]
    return Tiling(axis, gap, pieces, count, terms)


@kernel
def _products(tiling: Tiling) -> int:
    return tiling.terms * patch_count(tiling, tiling.axis.outputs)


@kernel
def tile_inputs(axis: Axis, may_pair: bool, pieces: Int64s) -> Tiling:
    singly = _products(_split(axis, 0, pieces))
    if may_pair and min(axis.stride, axis.dilation) == 1:
        paired = _split(axis, axis.dilation, pieces)
        if _products(paired) < singly:
            return paired
    return _split(axis, 0, pieces)


@kernel
def products_along(axis: Axis, may_pair: bool) -> int:
    """How many take the place of `axis.outputs * axis.taps`; 0 if it cannot be tiled."""
    if axis.taps > _MOST_TAPS:
        return 0
    return _products(tile_inputs(axis, may_pair, stack_array(PIECES_WORDS, np.int64)))


@kernel
def tile_outputs(inputs: Tiling, piece: Int64s) -> Tiling:
    piece[0] = piece[1] = piece[2] = 0
    for index in range(inputs.piece_count):
        piece[1] = max(piece[1], piece_at(inputs, index)[1])
    return Tiling(pointwise_axis(inputs.axis.outputs), inputs.gap, piece, np.int64(1), piece[1])  # type: ignore[arg-type]


@inline
def patch_start(tiling: Tiling, patch: int) -> int:
    gap = tiling.gap
    return (patch + (patch * gap if gap <= 1 else patch // gap * gap)) * tiling.axis.stride
