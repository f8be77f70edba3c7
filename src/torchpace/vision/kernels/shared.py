"""`execute` on torch's threads, each taking a run of the images."""

from typing import Any

from numba import intp

from torchpace.ops.jit import helper, kernel
from torchpace.ops.team import on_team, share
from torchpace.vision.kernels import table as t
from torchpace.vision.kernels import vectors as v
from torchpace.vision.kernels.execute import execute


@helper
def _do_share(
    member: int, members: int, contents: bytes, first_row: int, none: bytes, output: int, left: Any
) -> None:
    table, rows = v.doubles_at(v.address_of(contents)), (len(contents) // 8 - first_row) // t.ROW
    start, end = share(rows, member, members)
    while start < rows and table[first_row + start * t.ROW] != t.SOURCE:
        start += 1
    while end < rows and table[first_row + end * t.ROW] != t.SOURCE:
        end += 1
    left[member] = True
    execute(contents, first_row + start * t.ROW, first_row + end * t.ROW, none, intp(0), output)
    left[member] = False


@kernel
def execute_on_team(
    team: Any, contents: bytes, first_row: int, none: bytes, output: int, unfinished: Any
) -> None:
    """`none` is empty. A thread that runs out of memory sets its place in `unfinished`."""
    on_team(team, _do_share, (contents, first_row, none, output, unfinished))
