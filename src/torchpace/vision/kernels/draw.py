"""Draw each image's parameters for a pipeline, and write the table that `execute` runs.

`a` is a step's arguments, which `program` lists.
"""

import math
from typing import Any

from torchpace.ops.jit import kernel, routine
from torchpace.vision.kernels import geometry
from torchpace.vision.kernels import program as p
from torchpace.vision.kernels import table as t
from torchpace.vision.kernels import vectors as v
from torchpace.vision.kernels.chance import below, between, chance

_inverse_affine = routine(geometry.inverse_affine)
_homography = routine(geometry.homography)
_fitted_size = routine(geometry.fitted_size)
_central_box = routine(geometry.central_box)


@routine
def _put(
    row: Any, operation: int, a: float, b: float, c: float, d: float, e: float, f: float
) -> int:
    """Write an operation with its first six arguments; gives the count of rows written."""
    row[t.OPERATION], at = operation, t.ARGUMENTS
    row[at], row[at + 1], row[at + 2], row[at + 3], row[at + 4], row[at + 5] = a, b, c, d, e, f
    return 1


@routine
def _random_box(state: Any, a: Any, height: int, width: int, spare: int) -> tuple[int, int]:
    """Ten tries at a box of random area and ratio that leaves `spare` pixels; else no box."""
    for _ in range(10):
        area = height * width * between(state, a[0], a[1])
        ratio = math.exp(between(state, math.log(a[2]), math.log(a[3])))
        tall, wide = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 1 - spare <= tall <= height - spare and 1 - spare <= wide <= width - spare:
            return tall, wide
    return -1, -1


@routine
def _random_map(state: Any, step: int, a: Any, height: int, width: int, out: Any) -> None:
    """The eight coefficients of a WARP."""
    if step == p.PERSPECTIVE:
        for index in range(8):
            size = height if index & 1 else width
            inset = below(state, int(a[2] * (size // 2)) + 1)
            out[index] = size - 1 - inset if index == 2 or 4 <= index <= 5 or index == 7 else inset
        right, bottom = width - 1.0, height - 1.0
        moved = out[0], out[1], out[2], out[3], out[4], out[5], out[6], out[7]
        coefficients = _homography(moved, (0.0, 0.0, right, 0.0, right, bottom, 0.0, bottom))
        if not math.isfinite(coefficients[0] + coefficients[4]):  # three corners in a line
            coefficients = 1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0
    else:
        angle, scale = between(state, a[2], a[3]), between(state, a[6], a[7])
        shift = (
            float(round(between(state, -a[4], a[4]) * width)),
            float(round(between(state, -a[5], a[5]) * height)),
        )
        shear = between(state, a[8], a[9]), between(state, a[10], a[11])
        centre = (0.0, 0.0) if math.isnan(a[12]) else (a[12] - width / 2, a[13] - height / 2)
        coefficients = _inverse_affine(angle, shift, scale, shear, centre) + (0.0, 0.0)
    for index in range(8):
        out[index] = coefficients[index]


@routine
def _misfits(table: Any, place: float, channels: int) -> bool:
    return table[int(place)] > 1 and table[int(place)] != channels


@routine
def _draw_frame(state: Any, table: Any, a: Any, image: Any, address: int) -> int:
    """Padding, then a crop."""
    row, second = v.doubles_at(address), v.doubles_at(address + 8 * t.ROW)
    channels, height, width = image[1], image[2], image[3]
    left, top, right, bottom = a[0], a[1], a[2], a[3]
    tall, wide = height + top + bottom, width + left + right
    new_height, new_width = (a[6], a[7]) if a[6] else (tall, wide)
    short_y, short_x = max(new_height - tall, 0.0), max(new_width - wide, 0.0)
    if a[8] == p.AT_CENTRE:
        top, bottom = short_y // 2, (short_y + 1) // 2
        left, right = short_x // 2, (short_x + 1) // 2
        y, x = round((tall + short_y - new_height) / 2), round((wide + short_x - new_width) / 2)
    elif a[8] == p.ANYWHERE and short_y + short_x:
        return p.CROP_TOO_LARGE
    else:
        top, bottom = top + short_y, bottom + short_y
        left, right = left + short_x, right + short_x
        y = below(state, int(tall + 2 * short_y - new_height) + 1)
        x = below(state, int(wide + 2 * short_x - new_width) + 1)
    image[2], image[3] = new_height, new_width
    padded = left + top + right + bottom > 0
    _put(row, t.PAD, left, top, right, bottom, a[4], a[5])
    _put(second if padded else row, t.CROP, float(y), float(x), new_height, new_width, 0.0, 0.0)
    return p.WRONG_COUNT if _misfits(table, a[5], channels) else 1 + padded


@routine
def _draw_resize(state: Any, step: int, a: Any, image: Any, row: Any) -> int:
    depth, height, width = image[p.DEPTH], image[2], image[3]
    tall, wide, y, x = height, width, 0, 0
    image[2], image[3] = a[4], a[5]
    if step == p.RESIZED_CROP:
        tall, wide = _random_box(state, a, height, width, 0)
        y, x = below(state, height - tall + 1), below(state, width - wide + 1)
        if tall < 0:
            tall, wide = _central_box(height, width, min(a[2], a[3]), max(a[2], a[3]))
            y, x = (height - tall) // 2, (width - wide) // 2
    elif not a[4]:
        image[2], image[3] = _fitted_size(height, width, int(a[0]), int(a[1]))
    box = float(y), float(x), float(tall), float(wide)
    _put(row, t.RESIZE, *box, float(image[2]), float(image[3]))
    # Pillow always antialiases, and its nearest pixel is the exact one.
    row[t.ARGUMENTS + 6] = max(a[6], t.NEAREST_EXACT) if depth == t.PIL else a[6]
    row[t.ARGUMENTS + 7] = a[7] != 0 or depth == t.PIL
    return 1 if min(tall, wide, image[2], image[3]) > 0 else p.NOTHING_LEFT


@routine
def _draw_jitter(state: Any, a: Any, channels: int, address: int) -> int:
    """The four changes of colour, in a random order."""
    count, done = 0, 0
    for waiting in range(4, 0, -1):
        skipped, change = below(state, waiting), 0
        while skipped or done >> change & 1:
            skipped, change = skipped - (~done >> change & 1), change + 1
        done |= 1 << change
        if not math.isnan(a[2 * change]) and (channels == 3 or change < 2):
            factor = between(state, a[2 * change], a[2 * change + 1])
            row = v.doubles_at(address + 8 * t.ROW * count)
            count += _put(row, t.BRIGHTNESS + change, factor, 0.0, 0.0, 0.0, 0.0, 0.0)
    return count


@routine
def _draw_step(state: Any, table: Any, step: int, a: Any, image: Any, address: int) -> int:
    """Write a step's rows and update `image`. Gives how many, or a negative PROBLEM."""
    row = v.doubles_at(address)
    depth, channels, height, width = image[p.DEPTH], image[1], image[2], image[3]
    if step == p.FLIP:
        return _put(row, t.FLIP, a[0], 0.0, 0.0, 0.0, 0.0, 0.0)
    if step == p.BLUR:
        if a[0] // 2 >= width or a[1] // 2 >= height:
            return p.BLUR_TOO_WIDE
        sigma = between(state, a[2], a[3])
        return _put(row, t.BLUR, a[0], a[1], sigma, sigma, 0.0, 0.0)
    if step == p.AFFINE or step == p.PERSPECTIVE:
        out = v.doubles_at(address + 8 * t.ARGUMENTS)
        _random_map(state, step, a, height, width, out)
        row[t.OPERATION], out[8], out[9], out[10] = t.WARP, step == p.PERSPECTIVE, a[0], a[1]
        return p.WRONG_COUNT if _misfits(table, a[1], channels) else 1
    if step == p.FRAME:
        return _draw_frame(state, table, a, image, address)
    if step == p.RESIZE or step == p.RESIZED_CROP:
        return _draw_resize(state, step, a, image, row)
    if step == p.ERASE:
        wide, tall = _random_box(state, a, width, height, 1)  # its ratio is height over width
        y, x = below(state, height - tall + 1), below(state, width - wide + 1)
        seed = float(below(state, 1 << 52))
        _put(row, t.ERASE, float(y), float(x), float(tall), float(wide), a[4], seed)
        return p.WRONG_COUNT if _misfits(table, a[4], channels) else int(tall >= 0)
    if step == p.NORMALIZE:
        if depth != t.FLOAT:
            return p.NOT_FLOAT
        _put(row, t.SCALE, 1.0, a[0], a[1], 0.0, 0.0, 0.0)
        misfit = _misfits(table, a[0], channels) or _misfits(table, a[1], channels)
        return p.WRONG_COUNT if misfit else 1
    if step == p.CONVERT:
        image[p.DEPTH] = a[0] if depth != t.FLOAT or a[1] else depth
        if depth == t.FLOAT and image[p.DEPTH] != t.FLOAT:
            row[t.DEPTH] = t.BYTE
            return _put(row, t.BRIGHTNESS, a[1], 0.0, 0.0, 0.0, 0.0, 0.0)
        _put(row, t.SCALE, a[1], float(t.NO_VALUES), a[2], 0.0, 0.0, 0.0)
        return int(depth != t.FLOAT and a[0] == t.FLOAT)
    if channels != 1 and channels != 3:
        return p.NOT_RGB
    if step == p.GRAY:
        if a[0] and (channels == 3 or depth == t.PIL or row[t.IS_V2]):
            image[1] = a[0]
        _put(row, t.GRAY, float(image[1]), 0.0, 0.0, 0.0, 0.0, 0.0)
        return int(channels == 3 or image[1] == 3)
    return _draw_jitter(state, a, channels, address)


@kernel
def draw(steps: Any, images: Any, table: Any, first_row: int, seed: int, report: Any) -> None:
    """Fill `table` after its constants, and turn each row of `images` into that of its result.

    Outputs are placed one after another, each at a multiple of its element's size.
    """
    state, constants = v.integers_at(v.address_of(report)), v.doubles_at(v.address_of(table))
    state[0] = seed
    address, offset, alike = v.address_of(table) + 8 * first_row, 0, True
    first = v.integers_at(v.address_of(images))
    for index in range(len(images)):
        image = v.integers_at(v.address_of(images) + 8 * p.IMAGE * index)
        row = v.doubles_at(address)
        row[t.OPERATION], row[t.DEPTH] = t.SOURCE, image[p.DEPTH]
        row[t.ARGUMENTS] = image[p.ADDRESS]
        for column in range(1, 7):
            row[t.ARGUMENTS + column] = image[column]
        address += 8 * t.ROW
        place = 0
        while place < len(steps):
            here = v.address_of(steps) + 8 * p.STEP * place
            step, a = int(v.doubles_at(here)[0]), v.doubles_at(here + 16)
            if step == p.MAYBE:
                place += 1 if chance(state) < a[0] else 1 + int(a[1])
                continue
            for part in range(4 if step == p.JITTER else 2):
                row = v.doubles_at(address + 8 * t.ROW * part)
                row[t.DEPTH], row[t.IS_V2] = image[p.DEPTH], v.doubles_at(here)[1]
                row[t.ORDER] = p.MOST_ROWS * place + part
            count = _draw_step(state, constants, step, a, image, address)
            if count < 0:
                report[p.PROBLEM] = count
                report[p.PROBLEM_STEP], report[p.PROBLEM_IMAGE] = place, index
                return
            address += 8 * t.ROW * count
            place += 1
        item_bytes = 4 if image[p.DEPTH] == t.FLOAT else 1
        image[p.ADDRESS] = offset = (offset + item_bytes - 1) & -item_bytes
        row = v.doubles_at(address)
        row[t.DEPTH] = image[p.DEPTH]
        shape = float(image[1]), float(image[2]), float(image[3])
        address += 8 * t.ROW * _put(row, t.TARGET, float(offset), *shape, 0.0, 0.0)
        offset += item_bytes * image[1] * image[2] * image[3]
        for column in range(4):
            alike &= image[column] == first[column]
    report[p.PROBLEM], report[p.ALIKE], report[p.OUTPUT_BYTES] = 0, alike, offset
    report[p.TABLE_LENGTH] = (address - v.address_of(table)) // 8
