"""Tables that say what a convolution multiplies, made once for a shape. Padding is left out."""

from typing import NamedTuple

import numpy as np

from torchpace.ops.layers.instructions import BYTES, Tables
from torchpace.ops.layers.packing import Packed
from torchpace.ops.layers.tiles import CHANNELS, READS
from torchpace.ops.layers.windows import divide_up

_L1_BYTES = 20 << 10  # what a tile may expect to stay in the nearest cache
_NEARBY_ROWS = 96
_CHUNK_ROWS = 4096 // BYTES


class Schedule(NamedTuple):
    """Lists of tile entries. Threads share a grid of `list_groups` x `channel_groups` units."""

    first: Packed
    second: Packed
    depthwise: bool
    entries: int
    starts: int  # of each list among the entries
    places: int  # the three offsets that each list's sums go to
    lists: int
    list_groups: int
    channel_groups: int
    depth: int  # channels of `first` that one visit to a tile covers
    chunks: int  # how many times over there are that many lists
    first_step: int  # between the weights of two channels
    second_step: int


def _lists(left: np.ndarray, right: np.ndarray, useful: np.ndarray) -> list[np.ndarray]:
    """The useful entries of [list, entry] tables end to end, and where each list starts."""
    entries = np.column_stack([np.broadcast_to(left, useful.shape)[useful], right[useful]])
    return [entries, np.append(0, useful.sum(1).cumsum())]


def schedule_outputs(
    reads: np.ndarray,
    source: Packed,
    target: Packed,
    weight_steps: tuple[int, int],
    depthwise: bool,
    threads: int,
    tables: Tables,
) -> Schedule:
    """Compute `target` from `source`. A list is the taps of three rows."""
    taps, offsets = reads.shape[1], source.offsets(reads)
    useful, rows = offsets != source.padding, np.arange(len(offsets))
    # Rows with the same taps on padding share a tile, so that all three can skip those.
    order = np.lexsort([*np.packbits(useful, axis=1).T, rows // _NEARBY_ROWS])
    tiles = np.pad(order, (0, -len(order) % READS), "edge").reshape(-1, READS)
    lists = _lists(4 * np.arange(taps), offsets[tiles].swapaxes(1, 2), useful[tiles].any(1))

    channel_tiles = divide_up(target.channels, CHANNELS)
    groups = [divide_up(len(tiles), 32), divide_up(channel_tiles, 16)]
    if depthwise:
        groups = [source.blocks, channel_tiles]
    # Threads divide whichever is larger, the rows or the weights.
    divided = int(4 * target.channels * taps > len(rows) * BYTES or len(tiles) < threads)
    while groups[0] * groups[1] % threads and groups[0] * groups[1] < 16 * threads:
        groups[divided] += 1
    depth = max(8, _L1_BYTES // (BYTES * (2 * len(lists[0]) // len(tiles) + 2)))
    depth = divide_up(source.channels, divide_up(source.channels, depth))
    addresses = tables.addresses(*lists, target.offsets()[tiles])
    return Schedule._make(
        (source, target, depthwise, *addresses, len(tiles), *groups, depth, 1, *weight_steps)
    )


def schedule_weights(
    reads: np.ndarray,
    inputs: Packed,
    outputs: Packed,
    weight_steps: tuple[int, int],
    depthwise: bool,
    threads: int,
    tables: Tables,
) -> Schedule:
    """Correlate `inputs` with `outputs`. A list is the rows for three taps, or three channels."""
    taps = reads.shape[1]
    by_channel = divide_up(inputs.channels, READS) * taps
    by_tap = inputs.channels * divide_up(taps, READS)
    if not depthwise and (by_channel < by_tap or inputs.channels >= 16):
        depth, in_order = READS, np.arange(taps).repeat(READS)
    else:
        depth, in_order = 1, np.pad(np.arange(taps), (0, -taps % READS), "edge")
    triples = in_order.reshape(-1, READS)

    rights = inputs.offsets(reads)
    chunks = divide_up(len(rights), _CHUNK_ROWS)
    spare = -len(rights) % chunks
    rights = np.pad(rights, ((0, spare), (0, 0)), constant_values=inputs.padding)
    rights = rights.reshape(chunks, -1, taps)[:, :, triples].swapaxes(1, 2)
    rights = rights.reshape(chunks * len(triples), -1, READS)
    lefts = np.pad(outputs.offsets(), (0, spare)).reshape(chunks, -1).repeat(len(triples), 0)
    lists = _lists(lefts, rights, (rights != inputs.padding).any(2))

    channel_groups = 1 if depthwise else divide_up(inputs.channels, 48)
    units = channel_groups * divide_up(outputs.channels, CHANNELS)
    groups = [len(triples) if units % threads and units < 8 * threads else 1, channel_groups]
    addresses = tables.addresses(*lists, 4 * triples)
    return Schedule._make(
        (
            inputs,
            outputs,
            depthwise,
            *addresses,
            len(triples),
            *groups,
            depth,
            chunks,
            *weight_steps,
        )
    )
