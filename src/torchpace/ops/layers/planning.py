"""How a convolution's batch is cut into slabs, and those are dealt to threads."""

from typing import NamedTuple

import numpy as np

from torchpace.ops.layers.convolving import Slabs
from torchpace.ops.layers.instructions import BYTES, WIDTH, Tables
from torchpace.ops.layers.packing import Packed
from torchpace.ops.layers.schedules import schedule_outputs, schedule_weights
from torchpace.ops.layers.windows import Filter, Pass, divide_up
from torchpace.ops.layers.winograd import POINTS, Patches, cut_into_patches

_L2_BYTES = 384 << 10  # what a thread may expect to stay in its own cache
_SHARED_BYTES = 8 << 20
_FEW_WEIGHTS = 1 << 13
_MOST_IN_A_SLAB = 1 << 20  # of registers and of table entries, which keeps offsets in 32 bits
_MOST_COPIED_WEIGHTS = 1 << 20  # over all threads


class Plan(NamedTuple):
    work: list[Slabs]
    scratch_bytes: int
    copies: int  # of the weight gradient, for the caller to add up
    tables: Tables


def plan_for(layer: Filter, kind: Pass, winograd: bool, images: int, threads: int) -> Plan:
    positions = layer.window.outputs
    # With many weights, a slab needs enough rows to be worth reading them again.
    rows = 384 if winograd else min(256, layer.weights // 128)
    wanted = max(_L2_BYTES // (BYTES * layer.elements), divide_up(rows, positions), 1)
    entries = max(layer.window.inputs, positions) * layer.window.taps
    limit = max(1, _MOST_IN_A_SLAB // max(layer.elements, entries))
    most, summing = min(wanted, limit), kind is Pass.WEIGHTS
    # A shared slab has every thread's cache, and each costs two barriers.
    roomy = 0 if summing and winograd else _SHARED_BYTES // (BYTES * layer.elements)
    most_shared = max(most, min(wanted * threads, limit, roomy))
    may_part = not summing or winograd or layer.weights * threads <= _MOST_COPIED_WEIGHTS
    # So few weights give a team too little to share, and it is better that some threads idle.
    may_idle = summing and not winograd and layer.weights <= _FEW_WEIGHTS
    work, tables, done = [], Tables(), 0
    while done < images:
        left = divide_up(images - done, WIDTH)
        # Sharing a slab moves it between the cores' caches, so threads part wherever they can.
        parts = min(left, threads) if may_idle and max(threads / 4, 2) <= left <= roomy else threads
        apart = parts * (may_part and left >= parts and 4 * (left // parts) * positions >= rows)
        at_once = apart or 1
        blocks = left // at_once // divide_up(left // at_once, most if apart else most_shared)
        batch = range(done, min(images, done + (left - left % (blocks * at_once)) * WIDTH))
        work.append(_slabs(layer, kind, winograd, batch, blocks, apart, threads, tables))
        done = batch.stop
    scratch_bytes = max(each.own_start + (each.apart or threads) * each.own_step for each in work)
    copies = max((slabs.apart or threads) if slabs.weight_step else 1 for slabs in work)
    return Plan(work, scratch_bytes, copies, tables)


def _slabs(
    layer: Filter,
    kind: Pass,
    winograd: bool,
    batch: range,
    blocks: int,
    apart: int,
    threads: int,
    tables: Tables,
) -> Slabs:
    window, summing, sharing = layer.window, kind is Pass.WEIGHTS, 1 if apart else threads
    sides = [(layer.inputs, window.inputs), (layer.outputs, window.outputs)]
    steps = (4 * window.taps, 4 * layer.weights // layer.outputs)
    if kind is Pass.INPUTS:
        sides, steps = sides[::-1], steps[::-1]
    first = Packed.at(0, blocks, *sides[0])
    second = Packed.at(first.end, blocks, *sides[1])
    schedule_for = schedule_weights if summing else schedule_outputs
    if winograd:
        most = _patches_in_chunk(layer, summing)
        patches, left, right = cut_into_patches(window, first, second, most, sharing, tables)
        reads = np.arange(left.positions)[:, None]
        schedule = schedule_for(reads, left, right, (4, 4 * layer.inputs), False, 1, tables)
        weights = POINTS * layer.inputs * layer.outputs
    else:
        patches, weights = Patches(), layer.weights
        reads = window.readers() if kind is Pass.INPUTS else window.reads()
        schedule = schedule_for(reads, first, second, steps, layer.depthwise, sharing, tables)
    own_step = POINTS * patches.point_bytes + (second.end if apart else 0)
    weight_step = 4 * weights if summing and (apart or winograd) else 0
    memory = (first, second, second.end, own_step, weight_step)
    return Slabs(batch.start, batch.stop, summing, apart, *memory, schedule, patches)


def _patches_in_chunk(layer: Filter, summing: bool) -> int:
    if summing:
        return 96  # each tile of sums ends by adding up its lanes, which long sums make rare
    fitting = _L2_BYTES // (POINTS * BYTES * (layer.inputs + layer.outputs))
    # Where not even a tile's worth fits the cache, it is better to read the weights less often.
    return max(6, fitting - fitting % 3) if fitting >= 3 else 48
