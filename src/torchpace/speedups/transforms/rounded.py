"""The functionals that the kernel repeats to rounding: warps, blur, resize and colour."""

import struct
from collections.abc import Sequence
from functools import partial
from typing import Any

import PIL
from PIL import Image
from torchvision.transforms import _functional_pil, _functional_tensor, functional

from torchpace.kernels.images import geometry
from torchpace.kernels.images import table as t
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.transforms import colours
from torchpace.speedups.transforms.hooks import replace_v2_kernel
from torchpace.speedups.transforms.job import Gain, Job

_WARP = Gain(150, 0.006, 6)
_BLUR = Gain(150, 0.006, 8)
_RESIZE = Gain(20, 0.001, 2)
_COLOUR = Gain(30, 0.002, 4)

_COLOUR_OPERATIONS = dict(zip(colours.NAMES, (t.BRIGHTNESS, t.CONTRAST, t.SATURATION, t.HUE)))
_PILLOW_FILTERS = {2: "bilinear", 3: "bicubic"}
_PILLOW_PICKS_ORDER = int(PIL.__version__.partition(".")[0]) >= 13
_EIGHT_FLOATS = struct.Struct("8f")
_NUMBERS = (int, float)


def install_v1(speedup: Speedup) -> None:
    speedup.replace(functional, "_get_perspective_coeffs", perspective_coefficients)
    for name, fast in _V1.items():
        speedup.replace(_functional_tensor, name, fast)
    for name in colours.NAMES:
        speedup.replace(_functional_tensor, name, _adjusting(name, is_v2=False))
        speedup.replace(_functional_pil, name, _adjusting(name, is_v2=False))
    speedup.replace(_functional_pil, "resize", _resize_pil)
    speedup.replace(colours, "adjust_in_turn", _adjust_in_turn)


def install_v2(speedup: Speedup) -> None:
    from torchvision.transforms.v2 import _geometry

    speedup.replace(_geometry, "_get_perspective_coeffs", perspective_coefficients)
    for name, fast in _V2.items():
        replace_v2_kernel(speedup, name, fast)
    for name in colours.NAMES:
        replace_v2_kernel(speedup, name, _adjusting(name, is_v2=True))
    for name in ("resize", "resized_crop", "gaussian_blur"):
        replace_v2_kernel(speedup, name, _V2[name], Image.Image)


def perspective_coefficients(startpoints: Any, endpoints: Any) -> list[float]:
    try:
        (a, b), (c, d), (e, f), (g, h) = endpoints
        (i, j), (k, m), (n, o), (p, q) = startpoints
        if type(a + b + c + d + e + f + g + h + i + j + k + m + n + o + p + q) is not int:
            raise Unsupported  # torchvision rounds products of other numbers to float32
        found = geometry.homography((a, b, c, d, e, f, g, h), (i, j, k, m, n, o, p, q))
    except (ValueError, TypeError, ZeroDivisionError):
        raise Unsupported from None
    return list(_EIGHT_FLOATS.unpack(_EIGHT_FLOATS.pack(*found)))


def _name(interpolation: Any) -> Any:
    if type(interpolation) is int:
        return {0: "nearest", **_PILLOW_FILTERS}.get(interpolation)
    return getattr(interpolation, "_value_", interpolation)


def _pair(values: Any, kinds: Any = _NUMBERS) -> Any:
    is_pair = type(values) in (list, tuple) and len(values) == 2
    if is_pair and isinstance(values[0], kinds) and isinstance(values[1], kinds):
        return values
    raise Unsupported


def _warp(img: Any, coefficients: Sequence[float], interpolation: Any, fill: Any) -> Any:
    job, smooth = Job(img, _WARP), interpolation == "bilinear"
    if not smooth and interpolation != "nearest":
        raise Unsupported
    if len(coefficients) == 6:
        job.add(t.WARP, *coefficients, 0, 0, False, smooth * t.BILINEAR, job.constant(fill))
    else:
        job.add(t.WARP, *coefficients, True, smooth * t.BILINEAR, job.constant(fill))
    if job.depth == t.BYTE and fill is not None:
        fills = [fill] if isinstance(fill, _NUMBERS) else fill
        if any(value not in range(256) for value in set(fills)):
            raise Unsupported
    return job.result()


def _warp_v1(
    img: Any, matrix: Any, interpolation: str = "nearest", fill: Any = None, expand: bool = False
) -> Any:
    if expand:
        raise Unsupported("rotate with expand=True")
    return _warp(img, matrix, interpolation, fill)


def _affine_v2(
    image: Any,
    angle: Any,
    translate: Any,
    scale: Any,
    shear: Any,
    interpolation: Any = "nearest",
    fill: Any = None,
    center: Any = None,
) -> Any:
    if not (isinstance(angle, _NUMBERS) and isinstance(scale, _NUMBERS) and scale > 0):
        raise Unsupported
    shear = (shear, 0.0) if isinstance(shear, _NUMBERS) else _pair(shear)
    centre = 0.0, 0.0
    if center is not None:
        centre = _pair(center)[0] - image.shape[-1] / 2, center[1] - image.shape[-2] / 2
    matrix = geometry.inverse_affine(angle, _pair(translate), scale, shear, centre)
    return _warp(image, matrix, _name(interpolation), fill)


def _rotate_v2(
    image: Any,
    angle: Any,
    interpolation: Any = "nearest",
    expand: bool = False,
    center: Any = None,
    fill: Any = None,
) -> Any:
    if not isinstance(angle, _NUMBERS) or angle % 90 == 0:  # stock copies for quarter turns
        raise Unsupported
    if expand:
        raise Unsupported("rotate with expand=True")
    return _affine_v2(image, -(angle % 360), (0, 0), 1, 0, interpolation, fill, center)


def _perspective_v2(
    image: Any,
    startpoints: Any,
    endpoints: Any,
    interpolation: Any = "bilinear",
    fill: Any = None,
    coefficients: Any = None,
) -> Any:
    if coefficients is None:
        coefficients = perspective_coefficients(startpoints, endpoints)
    elif startpoints is not None or len(coefficients) != 8:
        raise Unsupported
    return _warp(image, coefficients, _name(interpolation), fill)


def _blur(image: Any, kernel_size: Any, sigma: Any = None) -> Any:
    job = Job(image, _BLUR)
    across, down = _pair([kernel_size] * 2 if type(kernel_size) is int else kernel_size, int)
    if sigma is None:
        sigma = across * 0.15 + 0.35, down * 0.15 + 0.35
    sigma = (sigma, sigma) if isinstance(sigma, _NUMBERS) else _pair(sigma)
    fits = 0 < across < 2 * job.shape[2] and 0 < down < 2 * job.shape[1]
    if not (fits and across & down & 1 and sigma[0] > 0 and sigma[1] > 0):
        raise Unsupported
    job.add(t.BLUR, across, down, *sigma)
    return job.result()


def _resize(
    image: Any,
    size: Any,
    interpolation: Any = "bilinear",
    max_size: Any = None,
    antialias: Any = True,
    box: tuple[int, ...] | None = None,
    is_v2: bool = False,
) -> Any:
    job, name = Job(image, _RESIZE, is_v2), _name(interpolation)
    top, left, height, width = box or (0, 0, *job.shape[1:])
    if type(top + left + height + width) is not int or name not in ("bilinear", "bicubic"):
        raise Unsupported
    if not (0 <= top < top + height <= job.shape[1] and 0 <= left < left + width <= job.shape[2]):
        raise Unsupported
    size = size[0] if type(size) in (list, tuple) and len(size) == 1 else size
    if type(size) is int and size > 0 and (max_size is None or max_size > size):
        size = geometry.fitted_size(height, width, size, max_size or 0)
    elif max_size is not None:
        raise Unsupported
    tall, wide = _pair(size, int)
    if min(height, width, tall, wide) < 2 or (tall, wide) == (height, width):
        raise Unsupported
    if job.depth == t.PIL and not antialias:
        raise Unsupported
    mode, before = t.INTERPOLATIONS[name], (top, left, height, width)
    # Bytes are rounded between the two passes, so their order shows.
    if job.depth == t.PIL and _PILLOW_PICKS_ORDER and height - tall > 2 * max(width - wide, 0):
        job.add(t.RESIZE, *before, tall, width, mode, True)
        before = 0, 0, tall, width
    job.add(t.RESIZE, *before, tall, wide, mode, bool(antialias))
    if is_v2 and job.depth != t.PIL and job.interleaved and job.shape[0] > 1:
        whole_rows = image.stride(1) == width * job.shape[0]
        return job.result(tall, wide, interleaved=whole_rows)
    return job.result(tall, wide, keeps_info=True)


def _resize_pil(img: Any, size: Any, interpolation: int = 2) -> Any:
    return _resize(img, _pair(size, int), _PILLOW_FILTERS.get(interpolation))


def _resized_crop_v2(
    image: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Any,
    interpolation: Any = "bilinear",
    antialias: Any = True,
) -> Any:
    return _resize(image, size, interpolation, None, antialias, (top, left, height, width), True)


def _adjusting(name: str, is_v2: bool) -> Any:
    keyword = f"{name.removeprefix('adjust_')}_factor"

    def adjust(image: Any, *factor: Any, **named: Any) -> Any:
        return _adjust_in_turn(
            image, [(name, *factor) if factor else (name, named[keyword])], is_v2
        )

    return adjust


def _adjust_in_turn(image: Any, changes: Any, is_v2: bool) -> Any:
    job = Job(image, _COLOUR, is_v2)
    channels, interleaved, changed = job.shape[0], job.interleaved, set()
    if channels != 1 and channels != 3:
        raise Unsupported
    for name, factor in changes:
        operation = _COLOUR_OPERATIONS[name]
        low, high = (-0.5, 0.5) if operation == t.HUE else (0, 1e6)
        if not isinstance(factor, float) or not low <= factor <= high:
            raise Unsupported
        if channels == 3 or operation <= t.CONTRAST:
            job.add(operation, factor)
            changed.add(operation)
            # The layouts that torchvision's own arithmetic happens to leave.
            if operation == t.HUE or (channels == 1 and not is_v2):
                interleaved = channels == 3 and not is_v2
    if not changed:
        raise Unsupported
    return job.result(interleaved=interleaved, keeps_info=changed == {t.SATURATION})


_V1: dict[str, Any] = {
    "rotate": _warp_v1,
    "affine": _warp_v1,
    "perspective": _warp_v1,
    "gaussian_blur": _blur,
    "resize": _resize,
}
_V2: dict[str, Any] = {
    "rotate": _rotate_v2,
    "affine": _affine_v2,
    "perspective": _perspective_v2,
    "gaussian_blur": _blur,
    "resize": partial(_resize, is_v2=True),
    "resized_crop": _resized_crop_v2,
}
