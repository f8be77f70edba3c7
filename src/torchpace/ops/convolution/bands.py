"""Images are cut into bands of output rows, which fit a cache and are dealt to threads.

The inputs under neighbouring bands overlap. So a result of the inputs' shape is computed in two
rounds: the even bands, and then the odd ones, which start from what those left on the shared rows.
"""

import math
from typing import NamedTuple

from torchpace.ops.convolution.spec import Axis, ConvSpec, extent, round_up
from torchpace.ops.native import ceil_div, kernel
from torchpace.ops.parallel import share


class Banding(NamedTuple):
    images: int
    step: int  # a band's height is a multiple of it
    steps: int  # in an image
    bands: int  # in an image
    rounds: int
    height: int  # of the highest band


class Band(NamedTuple):
    image: int
    top: int
    height: int  # the last band may reach beyond the outputs
    shares_top: bool
    shares_bottom: bool


@kernel
def parts_for(jobs: int, threads: int) -> int:
    """Into how many parts to cut each job, for the threads to have about the same work."""
    return threads // math.gcd(jobs, threads) if jobs < 4 * threads else 1


@kernel
def cut_into_bands(
    spec: ConvSpec, is_scattered: bool, step: int, least: int, wanted: int, threads: int
) -> Banding:
    """Bands of about `wanted` outputs, or as few as `least` if that evens the threads' work."""
    axis, in_step = spec.rows, step * spec.columns.outputs
    steps, overlap = ceil_div(axis.outputs, step), extent(axis, 1) - axis.stride
    rounds = 2 if is_scattered and overlap > 0 else 1
    multiple = parts_for(spec.images, threads)
    count = ceil_div(steps, ceil_div(wanted, in_step))
    if count * multiple > 1:
        count = round_up(count, rounds * multiple)
    least_steps = max(ceil_div(least, in_step), ceil_div(overlap, step * axis.stride))
    count = max(min(count, steps // least_steps), 1)
    return Banding(spec.images, step, steps, count, rounds, step * ceil_div(steps, count))


@kernel
def bands_in_round(banding: Banding, turn: int) -> int:
    return banding.images * ceil_div(banding.bands - turn, banding.rounds)


@kernel
def band_at(banding: Banding, turn: int, index: int) -> Band:
    image, within = divmod(index, ceil_div(banding.bands - turn, banding.rounds))
    place = within * banding.rounds + turn
    first, last = share(banding.steps, place, banding.bands)
    top, height = first * banding.step, (last - first) * banding.step
    return Band(image, top, height, turn > 0, turn > 0 and last < banding.steps)


@kernel
def rows_under(axis: Axis, band: Band) -> tuple[int, int, int]:
    """Where the inputs under a band start, were there no padding, and which of them exist."""
    origin = band.top * axis.stride - axis.padding
    first = max(origin, 0)
    return origin, first, max(min(origin + extent(axis, band.height), axis.inputs), first)


@kernel
def shared_rows(axis: Axis, band: Band) -> tuple[tuple[int, int], tuple[int, int]]:
    """The two ranges of input rows that the round before has written."""
    origin, first, last = rows_under(axis, band)
    above = min(origin + extent(axis, 0), last) if band.shares_top else first
    below = max(origin + band.height * axis.stride, first) if band.shares_bottom else last
    return (first, above), (below, last)
