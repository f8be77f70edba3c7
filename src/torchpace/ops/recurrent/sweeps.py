"""One direction of one layer over all its time steps, shared among torch's threads.

Threads either take some sequences each and never meet, or take some hidden units each, so that
each core's cache holds only its own weights, and meet once a step. Tensors come as addresses.
"""

import functools
from typing import Any

import numpy as np

from torchpace.ops.jit import helper, kernel
from torchpace.ops.recurrent import GRU
from torchpace.ops.recurrent.cells import advance, retreat
from torchpace.ops.recurrent.products import WIDTH, add_product, pack
from torchpace.ops.simd import floats, load, load_part, shifted, store, store_part
from torchpace.ops.team import Team, barrier, current_team, on_team, share

__all__ = ["WIDTH", "Team", "backward", "compile_once", "current_team", "forward"]

_BLOCK = 48  # rows whose sums stay in the L2 cache until the cells use them


@kernel
def forward(team: Team, layout: Any, steps: np.ndarray, tensors: Any) -> None:
    """`steps` has each step's first row and its count of rows, in the order they are taken."""
    on_team(team, _forward, (team, layout, steps, tensors))


@kernel
def backward(team: Team, layout: Any, steps: np.ndarray, tensors: Any) -> None:
    on_team(team, _backward, (team, layout, steps, tensors))


@functools.cache
def compile_once() -> None:
    """An empty sweep each way, so that no fault of the compiler's comes in mid-step."""
    no_steps = np.empty((0, 2), np.int64)
    forward(Team(), (0,) * 7, no_steps, (0,) * 10)
    backward(Team(), (0,) * 7, no_steps, (0,) * 9)


@helper
def _forward(member: int, members: int, team: Team, layout: Any, steps: Any, tensors: Any) -> None:
    cell, gate_count, hidden, padded, batch, state_size, by_units = layout
    weight, bias, input_bias = floats(tensors[0]), floats(tensors[1]), floats(tensors[2])
    panels, sums, state = floats(tensors[3]), floats(tensors[4]), floats(tensors[5])
    gates, extra, previous = floats(tensors[6]), floats(tensors[7]), floats(tensors[8])
    output, line = floats(tensors[9]), gate_count * padded

    # The gates of the same units become neighbouring panels.
    low, high = share(padded // WIDTH, member, members)
    for unit in range(low * WIDTH, high * WIDTH, WIDTH):
        for gate in range(gate_count):
            source = shifted(weight, (gate * hidden + unit) * hidden)
            panel = shifted(panels, (unit * gate_count + gate * WIDTH) * hidden)
            pack(panel, source, (1, hidden), hidden, hidden - unit)
    barrier(team)

    low, high, first, last = _portion(member, members, padded, batch, by_units)
    sums = shifted(sums, first * line)
    for step in range(len(steps)):
        start, end = steps[step, 0], min(steps[step, 1], last)
        for row in range(first, end):
            for unit in range(low, high, WIDTH):
                before = load(state, row * state_size + unit, WIDTH)
                store_part(previous, (start + row) * hidden + unit, before, hidden - unit)
        if by_units:
            barrier(team)
        for block in range(first, end, _BLOCK):
            rows = min(_BLOCK, end - block)
            left = shifted(previous, (start + block) * hidden)
            for unit in range(low, high, WIDTH):
                for gate in range(gate_count):
                    biases = load_part(bias, gate * hidden + unit, WIDTH, hidden - unit)
                    for row in range(rows):
                        store(sums, row * line + unit * gate_count + gate * WIDTH, biases)
            columns = low * gate_count, high * gate_count
            given = shifted(gates, (start + block) * hidden * gate_count)
            coming = (given, given, given), 1  # typed as in `_backward`, to compile only once
            add_product(sums, line, left, rows, hidden, panels, columns, step, coming)
            for row in range(block, block + rows):
                for unit in range(low, high, WIDTH):
                    at, count = (start + row) * hidden + unit, hidden - unit
                    own = shifted(state, row * state_size + unit)
                    after = advance(
                        cell,
                        (
                            shifted(gates, (start + row) * hidden * gate_count + unit),
                            shifted(extra, at),
                        ),
                        shifted(sums, (row - block) * line + unit * gate_count),
                        shifted(input_bias, (2 * hidden if cell == GRU else 0) + unit),
                        own,
                        (hidden, padded, count),
                    )
                    store(own, 0, after)
                    store_part(output, at, after, count)


@helper
def _backward(member: int, members: int, team: Team, layout: Any, steps: Any, tensors: Any) -> None:
    cell, gate_count, hidden, padded, batch, state_size, by_units = layout
    weight, panels, state = floats(tensors[0]), floats(tensors[1]), floats(tensors[2])
    gates, extra, previous = floats(tensors[3]), floats(tensors[4]), floats(tensors[5])
    grad_output, by_input, by_hidden = floats(tensors[6]), floats(tensors[7]), floats(tensors[8])
    depth = gate_count * hidden

    low, high = share(padded // WIDTH, member, members)
    for unit in range(low * WIDTH, high * WIDTH, WIDTH):
        pack(
            shifted(panels, unit * depth), shifted(weight, unit), (hidden, 1), depth, hidden - unit
        )
    barrier(team)

    low, high, first, last = _portion(member, members, padded, batch, by_units)
    for step in range(len(steps) - 1, -1, -1):
        start, end = steps[step, 0], min(steps[step, 1], last)
        for row in range(first, end):
            for unit in range(low, high, WIDTH):
                at, gate = (start + row) * hidden + unit, (start + row) * depth + unit
                retreat(
                    cell,
                    (shifted(gates, gate), shifted(extra, at), shifted(previous, at)),
                    load_part(grad_output, at, WIDTH, hidden - unit),
                    shifted(state, row * state_size + unit),
                    (shifted(by_input, gate), shifted(by_hidden, gate)),
                    (hidden, padded, hidden - unit),
                )
        if by_units:
            barrier(team)
        for block in range(first, end, _BLOCK):
            left, rows = shifted(by_hidden, (start + block) * depth), min(_BLOCK, end - block)
            target = shifted(state, block * state_size)
            at = (steps[max(step - 1, 0), 0] + block) * depth
            coming = (shifted(gates, at), shifted(by_input, at), shifted(by_hidden, at)), gate_count
            add_product(target, state_size, left, rows, depth, panels, (low, high), step, coming)


@helper
def _portion(member: int, members: int, padded: int, batch: int, by_units: int) -> Any:
    """The range of hidden units, then that of sequences, that are this member's."""
    if by_units:
        low, high = share(padded // WIDTH, member, members)
        return low * WIDTH, high * WIDTH, 0, batch
    first, last = share(batch, member, members)
    return 0, padded, first, last
