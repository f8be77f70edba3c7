"""Sizes and matrices from torchvision's parameters: plain Python that numba can also compile."""

import math

Quad = tuple[float, float, float, float, float, float, float, float]


def inverse_affine(
    angle: float,
    shift: tuple[float, float],
    scale: float,
    shear: tuple[float, float],
    center: tuple[float, float],
) -> Quad:
    """The matrix from output to input pixels, both counted from the image's middle."""
    turn, shear_y = math.radians(angle), math.radians(shear[1])
    slant = math.tan(math.radians(shear[0]))
    down = math.cos(turn - shear_y) / math.cos(shear_y)
    skew = math.sin(turn - shear_y) / math.cos(shear_y)
    xx, xy = (math.cos(turn) - skew * slant) / scale, (down * slant + math.sin(turn)) / scale
    yx, yy = -skew / scale, down / scale
    x, y = center[0] + shift[0], center[1] + shift[1]
    return xx, xy, center[0] - xx * x - xy * y, yx, yy, center[1] - yx * x - yy * y, 0.0, 0.0


def homography(source: Quad, target: Quad) -> Quad:
    """The eight coefficients that send four corners (x0, y0, x1, ...) to four others.

    Weighted so that they add up to the fourth, three corners are a basis of the projective
    plane; the map changes one basis for the other.
    """
    x0, y0, x1, y1, x2, y2, x3, y3 = source
    u0, v0, u1, v1, u2, v2, u3, v3 = target
    # Each line runs through two of the first three corners of the source.
    a0, b0, c0 = y1 - y2, x2 - x1, x1 * y2 - x2 * y1
    a1, b1, c1 = y2 - y0, x0 - x2, x2 * y0 - x0 * y2
    a2, b2, c2 = y0 - y1, x1 - x0, x0 * y1 - x1 * y0
    w0 = ((u1 - u3) * (v2 - v3) - (u2 - u3) * (v1 - v3)) / (a0 * x3 + b0 * y3 + c0)
    w1 = ((u2 - u3) * (v0 - v3) - (u0 - u3) * (v2 - v3)) / (a1 * x3 + b1 * y3 + c1)
    w2 = ((u0 - u3) * (v1 - v3) - (u1 - u3) * (v0 - v3)) / (a2 * x3 + b2 * y3 + c2)
    last = w0 * c0 + w1 * c1 + w2 * c2
    u0, u1, u2, v0, v1, v2 = u0 * w0, u1 * w1, u2 * w2, v0 * w0, v1 * w1, v2 * w2
    return (
        (u0 * a0 + u1 * a1 + u2 * a2) / last,
        (u0 * b0 + u1 * b1 + u2 * b2) / last,
        (u0 * c0 + u1 * c1 + u2 * c2) / last,
        (v0 * a0 + v1 * a1 + v2 * a2) / last,
        (v0 * b0 + v1 * b1 + v2 * b2) / last,
        (v0 * c0 + v1 * c1 + v2 * c2) / last,
        (w0 * a0 + w1 * a1 + w2 * a2) / last,
        (w0 * b0 + w1 * b1 + w2 * b2) / last,
    )


def fitted_size(height: int, width: int, shorter: int, longest: int) -> tuple[int, int]:
    """Height and width with the shorter side as given and the other at most `longest`.

    Either may be 0, for no demand.
    """
    low, high = min(height, width), max(height, width)
    if shorter:
        low, high = shorter, int(shorter * high / low)
    if longest and (high > longest or not shorter):
        low, high = int(longest * low / high), longest
    return (high, low) if width <= height else (low, high)


def central_box(height: int, width: int, narrowest: float, widest: float) -> tuple[int, int]:
    """The largest height and width within an image whose ratio lies in the range."""
    if width / height < narrowest:
        return round(width / narrowest), width
    if width / height > widest:
        return height, round(height * widest)
    return height, width
