"""The innermost loops of a convolution: 4 x 3 sums of products, which fill AVX2's registers."""

from collections.abc import Callable
from typing import Any

from numba.core import cgutils

from torchpace.ops.layers.instructions import (
    FLOAT,
    INDEX,
    LANE_BITS,
    VECTOR,
    WIDTH,
    exchange,
    instructions,
    load,
    load_spread,
    rolled_loop,
    store,
)
from torchpace.ops.simd import emit_call

CHANNELS, READS = 4, 3
ENTRY_BYTES = 4 * (1 + READS)
_CELLS = [(channel, read) for channel in range(CHANNELS) for read in range(READS)]


def _sums(
    builder: Any,
    entries: Any,
    count: Any,
    depth: Any,
    left: Callable[[int, Any, Any], Any],
    right: Callable[[int, int, Any, Any], Any],
) -> list[Any]:
    """For each cell, the sum of left * right over the entries and over range(depth).

    An entry is four offsets: one for `left`, and one for each of the three reads of `right`.
    """
    sums = [cgutils.alloca_once_value(builder, VECTOR(None)) for _ in _CELLS]
    with rolled_loop(builder, count) as entry:
        start = builder.mul(entry, entry.type(ENTRY_BYTES))
        offsets = [load(builder, INDEX, entries, start, at) for at in range(0, ENTRY_BYTES, 4)]
        with rolled_loop(builder, depth) as level:
            for (channel, read), total in zip(_CELLS, sums):
                a = left(channel, offsets[0], level)
                b = right(channel, read, offsets[1 + read], level)
                builder.store(emit_call(builder, "fmuladd", a, b, builder.load(total)), total)
    return [builder.load(total) for total in sums]


def _totals(builder: Any, vectors: list[Any]) -> list[Any]:
    """The sum over the lanes of each vector, found for WIDTH vectors at a time."""
    count = len(vectors)
    for bit in LANE_BITS:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]])
        vectors = [builder.fadd(*exchange(builder, low, high, bit)) for low, high in pairs]
    return [builder.extract_element(vectors[n // WIDTH], INDEX(n % WIDTH)) for n in range(count)]


def _output_tile(depthwise: bool) -> Any:
    def output_tile(builder: Any, entries: Any, count: Any, depth: Any, *rest: Any) -> None:
        """Add to four channels at three places; `fresh` ones start from their biases."""
        weight_step, source, source_step, fresh, *tuples = rest
        weights, biases, targets, places = (cgutils.unpack_tuple(builder, each) for each in tuples)
        sources = cgutils.unpack_tuple(builder, source) if depthwise else [source] * CHANNELS
        sums = _sums(
            builder,
            entries,
            count,
            depth,
            lambda c, at, k: load_spread(builder, weights[c], at, builder.mul(k, weight_step)),
            lambda c, _, at, k: load(builder, VECTOR, sources[c], at, builder.mul(k, source_step)),
        )

        # All is read before anything is written, because an edge tile repeats a cell.
        def finish(before: list[Any]) -> None:
            for (channel, read), old, new in zip(_CELLS, before, sums):
                store(builder, builder.fadd(old, new), targets[channel], places[read])

        with builder.if_else(fresh) as (first, later):
            with first:
                finish([load_spread(builder, biases[channel]) for channel, _ in _CELLS])
            with later:
                finish([load(builder, VECTOR, targets[c], places[read]) for c, read in _CELLS])

    return instructions(output_tile)


def _weight_tile(depthwise: bool) -> Any:
    def weight_tile(builder: Any, entries: Any, count: Any, *tuples: Any) -> None:
        """Add to four rows of a weight gradient, at three columns."""
        lefts, rights, rows, columns = (cgutils.unpack_tuple(builder, each) for each in tuples)
        sums = _sums(
            builder,
            entries,
            count,
            count.type(1),
            lambda c, at, _: load(builder, VECTOR, lefts[c], at),
            lambda c, read, at, _: load(builder, VECTOR, rights[c if depthwise else read], at),
        )
        before = [load(builder, FLOAT, rows[channel], columns[read]) for channel, read in _CELLS]
        for (channel, read), old, new in zip(_CELLS, before, _totals(builder, sums)):
            store(builder, builder.fadd(old, new), rows[channel], columns[read])

    return instructions(weight_tile)


output_tile, depthwise_output_tile = _output_tile(False), _output_tile(True)
weight_tile, depthwise_weight_tile = _weight_tile(False), _weight_tile(True)
