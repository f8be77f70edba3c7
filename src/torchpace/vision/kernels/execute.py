"""Run a table of operations. Each image goes through all of its own while it is in the cache."""

from typing import Any

from numba import float32

from torchpace.ops.jit import kernel, routine
from torchpace.vision.kernels import colour, filters, views, warp
from torchpace.vision.kernels import table as t
from torchpace.vision.kernels import vectors as v
from torchpace.vision.kernels.chance import normal
from torchpace.vision.kernels.views import View, of_channel, window


@routine
def _margins(operation: int, a: Any, depth: int) -> tuple[int, int, int, int, int, int]:
    """What an operation needs around its image: left, top, right, bottom, border and fill."""
    if operation == t.PAD:
        return int(a[0]), int(a[1]), int(a[2]), int(a[3]), int(a[4]), int(a[5])
    if operation == t.BLUR:
        across, down = filters.blur_reach(int(a[0]), a[2]), filters.blur_reach(int(a[1]), a[3])
        return across, down, across, down, t.REFLECT, t.NO_VALUES
    if operation == t.WARP:
        before, after, smooth = warp.MARGIN_BEFORE, warp.MARGIN_AFTER, a[9] == t.BILINEAR
        border = t.EDGE if smooth and depth == t.PIL else t.CONSTANT
        return before, before, after, after, border, t.NO_VALUES if smooth else int(a[10])
    return 0, 0, 0, 0, t.EDGE, t.NO_VALUES


@routine
def _erase(image: View, table: Any, a: Any, depth: int, state: Any) -> None:
    hole, fill = window(image, int(a[0]), int(a[1]), int(a[2]), int(a[3])), int(a[4])
    state[0] = int(a[5])
    for channel in range(hole.channels):
        value = of_channel(table, fill, channel, 0.0)
        for y in range(hole.height):
            row = v.floats_at(hole.address + 4 * (channel * hole.plane + y * hole.pitch))
            for x in range(hole.width):
                if fill == t.NO_VALUES:
                    value = float32(normal(state))
                row[x] = value if depth == t.FLOAT else float32(int(value) & 255)


@kernel
def execute(contents: bytes, first: int, end: int, pixels: bytes, source: int, output: int) -> None:
    """Run the table's rows between two places in it.

    Sources count from `pixels`, or if that is empty from `source`; targets count from `output`.
    """
    start = v.address_of(contents)
    table = v.doubles_at(start)
    bookkeeping = views.allocate(views.SCRATCH_BYTES, 1)
    scratch = v.integers_at(bookkeeping)
    image, editable, written = View(0, 0, 0, 0, 0, 0, 0, 0), False, False
    for address in range(start + 8 * first, start + 8 * end, 8 * t.ROW):
        row, a = v.doubles_at(address), v.doubles_at(address + 8 * t.ARGUMENTS)
        operation, depth, is_v2 = int(row[t.OPERATION]), int(row[t.DEPTH]), row[t.IS_V2] != 0
        at, item_bytes, channels, height, width, plane, pitch, step = image

        # These only look at the same memory in another way.
        if operation == t.SOURCE:
            item_bytes = 4 if depth == t.FLOAT else 1
            channels, height, width = int(a[1]), int(a[2]), int(a[3])
            plane, pitch, step = int(a[4]), int(a[5]), int(a[6])
            at = (v.address_of(pixels) if len(pixels) else source) + int(a[0])
            image = View(at, item_bytes, channels, height, width, plane, pitch, step)
            editable = written = False
            continue
        if operation == t.FLIP:
            if a[0]:
                at, step = at + (width - 1) * step * item_bytes, -step
            else:
                at, pitch = at + (height - 1) * pitch * item_bytes, -pitch
            image = View(at, item_bytes, channels, height, width, plane, pitch, step)
            editable = False
            continue
        if operation == t.CROP or operation == t.RESIZE:
            image, editable = window(image, int(a[0]), int(a[1]), int(a[2]), int(a[3])), False
            if operation == t.RESIZE and (a[2] != a[4] or a[3] != a[5]):
                roundings = filters.UNROUNDED, filters.UNROUNDED
                if depth == t.BYTE and not is_v2:
                    roundings = filters.UNROUNDED, filters.TO_EVEN
                elif depth != t.FLOAT:
                    roundings = filters.HALF_UP, filters.HALF_UP
                size = int(a[4]), int(a[5])
                image = filters.resize(scratch, image, size, int(a[6]), a[7] != 0, roundings)
                editable = True
            continue
        if written:
            continue

        # The rest first need a copy: with margins, scaled, or straight into the output.
        last = v.doubles_at(address + 8 * t.ROW) if operation == t.SCALE else row
        written = (
            last[t.OPERATION] == t.TARGET and last[t.DEPTH] == t.FLOAT and not last[t.ARGUMENTS + 4]
        )
        left, top, right, bottom, border, fill = _margins(operation, a, depth)
        if written or not editable or t.PAD <= operation <= t.SCALE:
            if written:
                at = output + int(last[t.ARGUMENTS])
                padded = View(at, 4, channels, height, width, height * width, width, 1)
            else:
                padded = views.blank(scratch, channels, top + height + bottom, left + width + right)
            inner = window(padded, top, left, height, width)
            for channel in range(channels):
                factor, mean, std = float32(1), float32(0), float32(1)
                if operation == t.SCALE:
                    factor, mean = float32(a[0]), of_channel(table, int(a[1]), channel, 0.0)
                    std = of_channel(table, int(a[2]), channel, 1.0)
                if border == t.CONSTANT:
                    views.fill_plane(padded, channel, of_channel(table, fill, channel, 0.0))
                target = inner.address + 4 * channel * inner.plane
                views.copy_plane(image, channel, target, inner.pitch, factor, mean, std)
            views.frame(padded, inner, top, left, border)
            image, editable = padded, True

        if operation == t.TARGET and not written:
            views.write_out(image, output + int(a[0]), 4 if depth == t.FLOAT else 1, a[4] != 0)
        elif operation == t.WARP:
            image = warp.warp(scratch, image, table, a, depth)
        elif operation == t.BLUR:
            image = filters.blur(scratch, image, (2 * top + 1, 2 * left + 1), (a[3], a[2]), depth)
        elif operation == t.ERASE:
            _erase(image, table, a, depth, v.integers_at(bookkeeping + 8 * views.RANDOM_STATE))
        elif operation == t.GRAY:
            colour.to_gray(image, depth, is_v2)
            image = View(image.address, 4, int(a[0]), height, width, 0, image.pitch, 1)
            editable = False
        elif operation == t.HUE and depth == t.PIL:
            colour.turn_hue_in_bytes(image, a[0])
        elif operation == t.HUE:
            colour.turn_hue(image, a[0], depth)
        elif operation >= t.BRIGHTNESS:
            colour.blend(image, operation, a[0], depth, is_v2)
    for block in range(views.BLOCKS):
        views.release(scratch[2 * block])
    views.release(bookkeeping)
