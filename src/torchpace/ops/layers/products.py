"""Carry out a schedule on packed blocks. Weights are read, and summed, where they lie."""

from torchpace.ops.jit import helper
from torchpace.ops.layers import tiles
from torchpace.ops.layers.instructions import table_at
from torchpace.ops.layers.schedules import Schedule
from torchpace.ops.layers.tiles import CHANNELS, ENTRY_BYTES, READS
from torchpace.ops.team import share


@helper(forceinline=True)
def _four(address: int, step: int, first: int, count: int) -> tuple[int, int, int, int]:
    """The addresses of four channels; past the end, the last one is repeated."""
    start, end = address + first * step, address + (count - 1) * step
    return start, min(start + step, end), min(start + 2 * step, end), min(start + 3 * step, end)


@helper
def compute_outputs(
    member: int, members: int, plan: Schedule, scratch: int, weight: int, bias: int, bias_step: int
) -> None:
    source, target = plan.first, plan.second
    starts, all_places = table_at(plan.starts), table_at(plan.places)
    sources, step, channels = scratch + source.start, source.channel_step, target.channels
    summed = 1 if plan.depthwise else source.channels
    first_unit, last_unit = share(plan.list_groups * plan.channel_groups, member, members)
    for unit in range(first_unit, last_unit):
        list_group, channel_group = divmod(unit, plan.channel_groups)
        first_list, last_list = share(plan.lists, list_group, plan.list_groups)
        first, last = share(-(-channels // CHANNELS), channel_group, plan.channel_groups)
        for level in range(0, summed, plan.depth):
            depth, deeper = min(plan.depth, summed - level), weight + level * plan.first_step
            for listed in range(first_list, last_list):
                entries = plan.entries + ENTRY_BYTES * starts[listed]
                count, at = starts[listed + 1] - starts[listed], READS * listed
                places = (all_places[at], all_places[at + 1], all_places[at + 2])
                for channel in range(first * CHANNELS, last * CHANNELS, CHANNELS):
                    rest = (
                        level == 0,
                        _four(deeper, plan.second_step, channel, channels),
                        _four(bias, bias_step, channel, channels),
                        _four(scratch + target.start, target.channel_step, channel, channels),
                        places,
                    )
                    read = sources + level * step
                    if plan.depthwise:
                        own = _four(sources, step, channel, channels)
                        tiles.depthwise_output_tile((entries, count, 1, 0, own, 0) + rest)
                    elif depth == 1:  # as a constant, it saves a loop for every tap
                        tiles.output_tile((entries, count, 1, 0, read, 0) + rest)
                    else:
                        tiles.output_tile(
                            (entries, count, depth, plan.first_step, read, step) + rest
                        )


@helper
def add_to_weights(member: int, members: int, plan: Schedule, scratch: int, gradient: int) -> None:
    inputs, outputs = plan.first, plan.second
    starts, taps = table_at(plan.starts), table_at(plan.places)
    rights, step, size = scratch + inputs.start, inputs.channel_step, plan.first_step
    across, depth = 1 if plan.depthwise else inputs.channels, plan.depth
    row_tiles = -(-outputs.channels // CHANNELS)
    units = plan.channel_groups * row_tiles * plan.list_groups
    first_unit, last_unit = share(units, member, members)
    for chunk in range(plan.chunks):
        for unit in range(first_unit, last_unit):
            whole, list_group = divmod(unit, plan.list_groups)
            channel_group, row_tile = divmod(whole, row_tiles)
            row = row_tile * CHANNELS
            lefts = _four(scratch + outputs.start, outputs.channel_step, row, outputs.channels)
            rows = _four(gradient, plan.second_step, row, outputs.channels)
            first, last = share(-(-across // depth), channel_group, plan.channel_groups)
            for a in range(first * depth, last * depth, depth):
                b, c = min(a + depth // 2, across - 1), min(a + depth - 1, across - 1)
                for triple in range(list_group, plan.lists, plan.list_groups):
                    listed, at = chunk * plan.lists + triple, READS * triple
                    entries = plan.entries + ENTRY_BYTES * starts[listed]
                    count = starts[listed + 1] - starts[listed]
                    if count == 0:
                        continue
                    places = (a * size + taps[at], b * size + taps[at + 1], c * size + taps[at + 2])
                    if plan.depthwise:
                        own = _four(rights, step, row, outputs.channels)
                        tiles.depthwise_weight_tile((entries, count, lefts, own, rows, places))
                    else:
                        three = (rights + a * step, rights + b * step, rights + c * step)
                        tiles.weight_tile((entries, count, lefts, three, rows, places))
