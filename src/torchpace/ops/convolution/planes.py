"""One channel of a band, padded and split into the stride's phases.

What a tap reads is then one contiguous run for each row of outputs, whatever the stride.
"""

from typing import NamedTuple

from torchpace.ops import simd
from torchpace.ops.convolution.bands import Band, rows_under, shared_rows
from torchpace.ops.convolution.spec import LANES, LINE, ConvSpec, extent, fill, is_given, round_up
from torchpace.ops.native import Floats, Int32s, ceil_div, inline, kernel

OVERRUN = 64  # floats that may be read, and written back, beyond a plane's end


class Plane(NamedTuple):
    starts: Int32s  # of each tap's first run
    places: Int32s  # of each input
    pitch: int  # between runs
    phase: int  # between phases
    size: int


@kernel
def plane_for(spec: ConvSpec, height: int, table: Int32s) -> Plane:
    """`tabulate` fills in the table, which has an entry for each tap and each input of a band."""
    rows, columns = spec.rows, spec.columns
    pitch = ceil_div(extent(columns, columns.outputs), columns.stride)
    if pitch > columns.outputs:  # a vector that overlaps one just stored has to wait for it
        pitch = max(pitch, round_up(columns.outputs, LANES))
    phase = ceil_div(extent(rows, height), rows.stride) * pitch
    size = round_up(rows.stride * columns.stride * phase + OVERRUN, LINE)
    return Plane(table, table + rows.taps * columns.taps, pitch, phase, size)


@kernel
def tabulate(spec: ConvSpec, plane: Plane, height: int) -> None:
    rows, columns = spec.rows, spec.columns
    for table, down, row_step, across, step, first in (
        (plane.starts, rows.taps, rows.dilation, columns.taps, columns.dilation, 0),
        (plane.places, extent(rows, height), 1, columns.inputs, 1, columns.padding),
    ):
        for column in range(across):
            within, phase = divmod(first + column * step, columns.stride)
            table[column] = phase * plane.phase + within
        for row in range(1, down):
            within, phase = divmod(row * row_step, rows.stride)
            start = phase * columns.stride * plane.phase + within * plane.pitch
            for column in range(across):
                table[row * across + column] = start + table[column]


@inline
def runs_of(spec: ConvSpec, plane: Plane, height: int) -> tuple[int, int]:
    """How many runs a tap reads for so many rows of outputs, and their length."""
    width = spec.columns.outputs
    return (1, height * width) if plane.pitch == width else (height, width)


@inline
def copy_run(target: Floats, source: Floats, length: int) -> None:
    if length < LANES:
        simd.store_part(target, 0, simd.load_part(source, 0, LANES, length), length)
        return
    for start in range(0, length, LANES):
        at = min(start, length - LANES)
        simd.store(target, at, simd.load(source, at, LANES))


@inline
def _move(
    spec: ConvSpec, maps: Floats, rows: int, padded: Floats, places: Int32s, back: bool
) -> None:
    width, stride = spec.columns.inputs, spec.columns.stride
    if width == 1 and extent(spec.columns, spec.columns.outputs) == 1:  # one axis is one long row
        width, rows, stride = rows, min(rows, 1), spec.rows.stride
    for row in range(rows):
        line, at, done = maps + row * width, places + row * width, 0
        if stride == 1 and width >= LANES:
            run, done = padded + at[0], width
            copy_run(line if back else run, run if back else line, width)
        elif stride == 2 and width >= 4 * LANES:
            even, odd, done = padded + at[0], padded + at[1], width - width % 2
            for n in range(width // 2):
                if back:
                    line[2 * n], line[2 * n + 1] = even[n], odd[n]
                else:
                    even[n], odd[n] = line[2 * n], line[2 * n + 1]
        for n in range(done, width):
            if back:
                line[n] = padded[at[n]]
            else:
                padded[at[n]] = line[n]


@kernel
def _load_rows(
    spec: ConvSpec, plane: Plane, maps: Floats, origin: int, first: int, last: int, padded: Floats
) -> None:
    width = spec.columns.inputs
    _move(
        spec,
        maps + first * width,
        last - first,
        padded,
        plane.places + (first - origin) * width,
        False,
    )


@inline
def load_plane(spec: ConvSpec, plane: Plane, band: Band, maps: Floats, padded: Floats) -> None:
    """The padding is left as it is."""
    _load_rows(spec, plane, maps, *rows_under(spec.rows, band), padded)


@kernel
def start_plane(
    spec: ConvSpec, plane: Plane, band: Band, maps: Floats, padded: Floats, bias: Floats
) -> None:
    """Make it ready to be added to, and then stored."""
    fill(padded, plane.size, bias[0] if is_given(bias) else 0.0)
    for top, bottom in shared_rows(spec.rows, band):
        _load_rows(spec, plane, maps, rows_under(spec.rows, band)[0], top, bottom, padded)


@kernel
def store_plane(spec: ConvSpec, plane: Plane, band: Band, maps: Floats, padded: Floats) -> None:
    (origin, first, last), width = rows_under(spec.rows, band), spec.columns.inputs
    _move(
        spec,
        maps + first * width,
        last - first,
        padded,
        plane.places + (first - origin) * width,
        True,
    )
