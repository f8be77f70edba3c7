"""Warps, blur, resize and colour on a job, with the arguments of torchvision's functionals."""

import struct
from collections.abc import Sequence
from functools import partial
from typing import Any

import PIL

from torchpace.speedups.engine.fallback import Unsupported
from torchpace.speedups.transforms.job import Gain, Job
from torchpace.vision.kernels import geometry
from torchpace.vision.kernels import table as t

WARP = Gain(180, 0.007, 5)
_BLUR = Gain(180, 0.006, 6)
_RESIZE = Gain(20, 0.003, 3)
_COLOUR = Gain(30, 0.003, 4)

_PILLOW_FILTERS = {2: "bilinear", 3: "bicubic"}
_PILLOW_PICKS_ORDER = int(PIL.__version__.partition(".")[0]) >= 13
_EIGHT_FLOATS = struct.Struct("8f")
_NUMBERS = (int, float)


def perspective_coefficients(startpoints: Any, endpoints: Any) -> list[float]:
    return list(_EIGHT_FLOATS.unpack(_EIGHT_FLOATS.pack(*_homography(startpoints, endpoints))))


def _homography(startpoints: Any, endpoints: Any) -> Sequence[float]:
    try:
        (a, b), (c, d), (e, f), (g, h) = endpoints
        (i, j), (k, m), (n, o), (p, q) = startpoints
        if type(a + b + c + d + e + f + g + h + i + j + k + m + n + o + p + q) is not int:
            raise Unsupported  # torchvision rounds products of other numbers to float32
        return geometry.homography((a, b, c, d, e, f, g, h), (i, j, k, m, n, o, p, q))
    except (ValueError, TypeError, ZeroDivisionError):
        raise Unsupported from None


def _name(interpolation: Any) -> Any:
    if isinstance(interpolation, int):
        return _PILLOW_FILTERS.get(interpolation) if interpolation else "nearest"
    return getattr(interpolation, "_value_", interpolation)


def _pair(values: Any, kinds: Any = _NUMBERS) -> Any:
    is_pair = type(values) in (list, tuple) and len(values) == 2
    if is_pair and isinstance(values[0], kinds) and isinstance(values[1], kinds):
        return values
    raise Unsupported


def _warp(job: Job, coefficients: Sequence[float], interpolation: Any, fill: Any) -> None:
    place, smooth = job.constant(fill), interpolation == "bilinear"
    if not smooth and interpolation != "nearest":
        raise Unsupported
    if job.depth == t.BYTE and fill is not None:
        fills = [fill] if isinstance(fill, _NUMBERS) else fill
        if not all(0 <= value <= 255 and value == int(value) for value in fills):
            raise Unsupported
    if len(coefficients) == 6:
        job.add(t.WARP, *coefficients, 0, 0, False, smooth * t.BILINEAR, place)
    else:
        job.add(t.WARP, *coefficients, True, smooth * t.BILINEAR, place)
    job.interleaved = False


def warp_by_matrix(
    job: Job, matrix: Any, interpolation: str = "nearest", fill: Any = None, expand: bool = False
) -> None:
    if expand:
        raise Unsupported("rotate with expand=True")
    _warp(job, matrix, interpolation, fill)


def _affine(
    job: Job,
    angle: Any,
    translate: Any,
    scale: Any,
    shear: Any,
    interpolation: Any = "nearest",
    fill: Any = None,
    center: Any = None,
) -> None:
    if not (isinstance(angle, _NUMBERS) and isinstance(scale, _NUMBERS) and scale > 0):
        raise Unsupported
    shear = (shear, 0.0) if isinstance(shear, _NUMBERS) else _pair(shear)
    centre = 0.0, 0.0
    if center is not None:
        centre = _pair(center)[0] - job.width / 2, center[1] - job.height / 2
    matrix = geometry.inverse_affine(angle, _pair(translate), scale, shear, centre)
    _warp(job, matrix, _name(interpolation), fill)


def _rotate(
    job: Job,
    angle: Any,
    interpolation: Any = "nearest",
    expand: bool = False,
    center: Any = None,
    fill: Any = None,
) -> None:
    if not isinstance(angle, _NUMBERS) or (job.is_v2 and angle % 90 == 0):  # v2 only copies those
        raise Unsupported
    if expand:
        raise Unsupported("rotate with expand=True")
    _affine(job, -(angle % 360 if job.is_v2 else angle), (0, 0), 1, 0, interpolation, fill, center)


def _perspective(
    job: Job,
    startpoints: Any,
    endpoints: Any,
    interpolation: Any = "bilinear",
    fill: Any = None,
    coefficients: Any = None,
) -> None:
    if coefficients is None:
        coefficients = _homography(startpoints, endpoints)
    elif startpoints is not None or len(coefficients) != 8:
        raise Unsupported
    _warp(job, coefficients, _name(interpolation), fill)


def _blur(job: Job, kernel_size: Any, sigma: Any = None) -> None:
    across, down = _pair([kernel_size] * 2 if type(kernel_size) is int else kernel_size, int)
    if sigma is None:
        sigma = across * 0.15 + 0.35, down * 0.15 + 0.35
    sigma = (sigma, sigma) if isinstance(sigma, _NUMBERS) else _pair(sigma)
    fits = 0 < across < 2 * job.width and 0 < down < 2 * job.height
    if not (fits and across & down & 1 and sigma[0] > 0 and sigma[1] > 0):
        raise Unsupported
    job.add(t.BLUR, across, down, *sigma)
    job.interleaved, job.keeps_info = job.is_pil, False


def _resize(
    job: Job,
    size: Any,
    interpolation: Any = "bilinear",
    max_size: Any = None,
    antialias: Any = True,
) -> None:
    height, width, name = job.height, job.width, _name(interpolation)
    if name not in ("bilinear", "bicubic") or (job.is_pil and not antialias):
        raise Unsupported
    size = size[0] if type(size) in (list, tuple) and len(size) == 1 else size
    if type(size) is int and size > 0 and (max_size is None or max_size > size):
        size = geometry.fitted_size(height, width, size, max_size or 0)
    elif max_size is not None:
        raise Unsupported
    tall, wide = _pair(size, int)
    if tall < 2 or wide < 2 or (tall, wide) == (height, width):
        raise Unsupported
    if not job.is_pil:
        job.interleaved &= job.is_v2 and job.channels > 1 and not job.gapped
    elif _PILLOW_PICKS_ORDER and height - tall > 2 * max(width - wide, 0):
        # Bytes are rounded between the two passes, so their order shows.
        job.add(t.RESIZE, 0, 0, height, width, tall, width, t.INTERPOLATIONS[name], True)
        height = tall
    job.add(t.RESIZE, 0, 0, height, width, tall, wide, t.INTERPOLATIONS[name], bool(antialias))
    job.height, job.width = tall, wide


def _adjust(operation: int, job: Job, *unnamed: Any, **named: Any) -> None:
    (factor,) = (*unnamed, *named.values())
    low, high = (-0.5, 0.5) if operation == t.HUE else (0, 1e6)
    if not isinstance(factor, _NUMBERS) or not low <= factor <= high:
        raise Unsupported
    if job.channels != 3 and (job.channels != 1 or operation > t.CONTRAST):
        raise Unsupported
    job.add(operation, factor)
    job.keeps_info &= operation == t.SATURATION
    # The layouts that torchvision's own arithmetic happens to leave.
    if not job.is_pil and (operation == t.HUE or (job.channels == 1 and not job.is_v2)):
        job.interleaved = job.channels == 3 and not job.is_v2


OPERATIONS: dict[str, tuple[Any, Gain]] = {
    "rotate": (_rotate, WARP),
    "affine": (_affine, WARP),
    "perspective": (_perspective, WARP),
    "gaussian_blur": (_blur, _BLUR),
    "resize": (_resize, _RESIZE),
    "adjust_brightness": (partial(_adjust, t.BRIGHTNESS), _COLOUR),
    "adjust_contrast": (partial(_adjust, t.CONTRAST), _COLOUR),
    "adjust_saturation": (partial(_adjust, t.SATURATION), _COLOUR),
    "adjust_hue": (partial(_adjust, t.HUE), _COLOUR),
}
