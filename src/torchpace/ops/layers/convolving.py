"""The convolution kernel: images go into lanes, are filtered and come out, a slab at a time."""

from typing import NamedTuple

import numpy as np

from torchpace.ops.jit import helper, kernel
from torchpace.ops.layers.instructions import WIDTH
from torchpace.ops.layers.packing import Packed, clear_padding, turn
from torchpace.ops.layers.products import add_to_weights, compute_outputs
from torchpace.ops.layers.schedules import Schedule
from torchpace.ops.layers.winograd import Patches, filter_patches
from torchpace.ops.team import Team, barrier, on_team, share


class Slabs(NamedTuple):
    """The work on some images, in slabs of as many blocks as stay in the cache together."""

    first_image: int
    last_image: int
    summing: bool  # add to the weights; otherwise compute `second`
    apart: int  # how many threads have slabs of their own; with none, all share each one
    first: Packed
    second: Packed
    own_start: int  # of a thread's own scratch memory
    own_step: int
    weight_step: int  # between the threads' own sums of the weights, where they need them
    schedule: Schedule
    patches: Patches


@helper
def _work(thread: int, threads: int, team: Team, work: Slabs, addresses: tuple[int, ...]) -> None:
    scratch, first, second, weight, bias, bias_step = addresses
    own = scratch + work.own_start + thread * work.own_step
    weight += thread * work.weight_step
    size = work.first.blocks * WIDTH
    member, members = thread, threads
    start, stop = 0, -(-(work.last_image - work.first_image) // size)
    if work.apart:
        working = min(work.apart, threads)
        if thread >= working:
            return
        start, stop = share(stop, thread, working)
        scratch, member, members = scratch + thread * work.own_step, 0, 1
    clear_padding(member, members, scratch, work.first)
    clear_padding(member, members, scratch, work.second)
    for slab in range(start, stop):
        image = work.first_image + slab * size
        count = min(size, work.last_image - image)
        firsts = first + 4 * image * work.first.channels * work.first.positions
        seconds = second + 4 * image * work.second.channels * work.second.positions
        turn(member, members, firsts, count, scratch, work.first, np.bool_(True))
        if work.summing:
            turn(member, members, seconds, count, scratch, work.second, work.summing)
        if not work.apart:
            barrier(team)
        if work.patches.chunks:
            filter_patches(
                member, members, work.schedule, work.patches,
                (work.first, work.second), (scratch, own), (weight, bias, bias_step, work.summing),
            )  # fmt: skip
        elif work.summing:
            add_to_weights(member, members, work.schedule, scratch, weight)
        else:
            compute_outputs(member, members, work.schedule, scratch, weight, bias, bias_step)
        if not work.apart:
            barrier(team)
        if not work.summing:
            turn(member, members, seconds, count, scratch, work.second, work.summing)


@kernel
def convolve(team: Team, work: Slabs, addresses: tuple[int, ...]) -> None:
    on_team(team, _work, (team, work, addresses))
