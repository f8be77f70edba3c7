"""Images in memory, and copying between them.

Operations work on float32 planes in scratch memory, whatever the image's type. Those have
slack at the end of each row and plane, so that no loop needs a remainder.
"""

from typing import Any, NamedTuple

from numba import float32, types

from torchpace.ops.jit import routine
from torchpace.vision.kernels import vectors as v
from torchpace.vision.kernels.table import CONSTANT, EDGE, REFLECT
from torchpace.vision.kernels.vectors import LANES, RUN, splat, store

SLACK = 4 * LANES  # floats that may be read or written past the end of scratch memory
# `scratch` is int64s: an address and a size for each block, then these two.
BLOCKS = 3
_TURN, RANDOM_STATE = 2 * BLOCKS, 2 * BLOCKS + 1
SCRATCH_BYTES = 8 * (RANDOM_STATE + 1)
allocate = types.ExternalFunction("PyMem_RawCalloc", types.intp(types.intp, types.intp))
allocate_unzeroed = types.ExternalFunction("PyMem_RawMalloc", types.intp(types.intp))
release = types.ExternalFunction("PyMem_RawFree", types.void(types.intp))


class View(NamedTuple):
    address: int
    item_bytes: int
    channels: int
    height: int
    width: int
    plane: int  # this and the next two are strides, in elements, and may be negative
    pitch: int
    step: int


@routine
def working_memory(scratch: Any, block: int, floats: int) -> int:
    """The address of one of three blocks, which grow as needed and last for the whole call."""
    if scratch[2 * block + 1] < floats:
        release(scratch[2 * block])
        size = 4 * (floats + SLACK + LANES)
        # Stray denormals in the slack are slow on some CPUs, which shows only on small images.
        scratch[2 * block] = allocate(size, 1) if size < 1 << 17 else allocate_unzeroed(size)
        scratch[2 * block + 1] = floats
        if not scratch[2 * block]:
            raise MemoryError
    return (scratch[2 * block] + 63) & -64


@routine
def blank(scratch: Any, channels: int, height: int, width: int) -> View:
    """Room for an image. It ends the life of the last but one."""
    pitch = (width + RUN - 1) & -RUN
    plane = (height * pitch + 2 * LANES - 1) & -LANES
    scratch[_TURN] ^= 1
    address = working_memory(scratch, scratch[_TURN], channels * plane)
    return View(address, 4, channels, height, width, plane, pitch, 1)


@routine
def window(image: View, top: int, left: int, height: int, width: int) -> View:
    address, item_bytes, channels, _, _, plane, pitch, step = image
    address += (top * pitch + left * step) * item_bytes
    return View(address, item_bytes, channels, height, width, plane, pitch, step)


@routine
def of_channel(table: Any, place: int, channel: int, default: float) -> Any:
    """One channel's value of a constant in the table."""
    if table[place] == 0:
        return float32(default)
    return float32(table[place + 1 + (channel if table[place] > 1 else 0)])


@routine
def copy_plane(
    source: View, channel: int, target: int, pitch: int, factor: Any, mean: Any, std: Any
) -> None:
    """Write (x * factor - mean) / std of one channel as rows of floats, and nothing past them."""
    address, item_bytes, _, height, width, plane, source_pitch, step = source
    address += channel * plane * item_bytes
    scaled = factor != 1 or mean != 0 or std != 1
    in_runs = width >= RUN and (abs(step) == 1 or abs(step) == 3)
    back = (RUN - 1) * step * item_bytes if step < 0 else 0
    for _ in range(height):
        if in_runs:
            x = 0
            while x < width:
                x = min(x, width - RUN)
                at = address + x * step * item_bytes + back
                if item_bytes == 1:
                    run = v.read_bytes(at) if abs(step) == 1 else v.read_byte_third(at)
                else:
                    run = v.read_floats(at) if abs(step) == 1 else v.read_float_third(at)
                if step < 0:
                    run = v.reversed_run(run)
                v.write_floats(target + 4 * x, (run * factor - mean) / std if scaled else run)
                x += RUN
        else:
            for x in range(width):
                if item_bytes == 1:
                    value = float32(v.bytes_at(address)[x * step])
                else:
                    value = v.floats_at(address)[x * step]
                v.floats_at(target)[x] = (value * factor - mean) / std if scaled else value
        address += source_pitch * item_bytes
        target += 4 * pitch


@routine
def write_out(image: View, target: int, item_bytes: int, interleaved: bool) -> None:
    """Store an image from scratch memory densely, as bytes or with its channels interleaved."""
    address, _, channels, height, width, plane, pitch, _ = image
    triples = interleaved and channels == 3
    step = channels if interleaved else 1
    for channel in range(1 if triples and width >= RUN else channels):
        for y in range(height):
            row = address + 4 * (channel * plane + y * pitch)
            first = y * width * step + (channel if interleaved else channel * height * width)
            x = 0
            while x < width and width >= RUN and (triples or step == 1):
                x = min(x, width - RUN)
                run, to = v.read_floats(row + 4 * x), target + (first + x * step) * item_bytes
                if triples:
                    green = v.read_floats(row + 4 * (plane + x))
                    blue = v.read_floats(row + 4 * (2 * plane + x))
                    if item_bytes == 1:
                        v.write_byte_triples(to, run, green, blue)
                    else:
                        v.write_float_triples(to, run, green, blue)
                elif item_bytes == 1:
                    v.write_bytes(to, run)
                else:
                    v.write_floats(to, run)
                x += RUN
            while x < width:
                if item_bytes == 1:
                    v.bytes_at(target)[first + x * step] = int(v.floats_at(row)[x])
                else:
                    v.floats_at(target)[first + x * step] = v.floats_at(row)[x]
                x += 1


@routine
def _mirrored(index: int, size: int, border: int) -> int:
    """The pixel of a row that stands in for one outside it."""
    if border == EDGE or size == 1:
        return min(max(index, 0), size - 1)
    repeats_edge = 0 if border == REFLECT else 1
    while index < 0 or index >= size:
        index = -index - repeats_edge if index < 0 else 2 * size - 2 + repeats_edge - index
    return index


@routine
def frame(padded: View, inner: View, top: int, left: int, border: int) -> None:
    """Extend `inner`, a window of `padded`, over the rest of it."""
    pixels, pitch = v.floats_at(padded.address), padded.pitch
    for channel in range(padded.channels if border != CONSTANT else 0):
        origin = channel * padded.plane
        for outside in range(padded.width - inner.width):
            x = outside if outside < left else outside + inner.width
            twin = left + _mirrored(x - left, inner.width, border)
            at, end = origin + top * pitch, origin + (top + inner.height) * pitch
            while at < end:
                pixels[at + x] = pixels[at + twin]
                at += pitch
        for outside in range(padded.height - inner.height):
            y = outside if outside < top else outside + inner.height
            twin = top + _mirrored(y - top, inner.height, border)
            at, end = padded.address + 4 * (origin + y * pitch), 4 * pitch
            while end > 0:
                end -= 4 * RUN
                v.write_floats(at + end, v.read_floats(at + end + 4 * (twin - y) * pitch))


@routine
def fill_plane(image: View, channel: int, value: Any) -> None:
    for index in range(channel * image.plane, (channel + 1) * image.plane, LANES):
        store(image.address, index, splat(value))
