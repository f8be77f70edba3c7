"""Which way to compute a convolution, estimated from its shape so that every run chooses alike.

The prices are least-squares fits to timings of some 300 layers on two Zen 3 cores. The
correction for larger teams is from 33 layers on 4 and 16 cores of a Sapphire Rapids Xeon.
"""

import math
from typing import NamedTuple

from torchpace.ops.layers.windows import Filter, Pass, divide_up
from torchpace.speedups.operators.products import amd_cpu

_MOST_TABLE_ENTRIES = 1 << 17
_MOST_IMAGE_ELEMENTS = 1 << 21
_MOST_COPIED_WEIGHTS = 1 << 25  # by Winograd's method, over all threads
_CACHED_ELEMENTS = 1 << 15  # of one image, if a block of them is to stay near a core
# Our estimate must be under this share of stock's, and further under where we have not measured.
_MARGIN = {8: 0.9, 16: 0.75}
# Our kernels gain less from each thread beyond these than stock ones do.
_FITTED_THREADS, _CROWD_SHARE, _CROWD_US = 2, 0.025, 1.25
_MAP_US, _MAP_PRODUCT_PS = 0.14, 250


class Prices(NamedTuple):
    call_us: float
    product_ps: float  # these four are one core's time
    extra_ps: float  # for each of a count that is particular to the method
    element_ps: float
    weight_ps: float


# For each pass: the outputs, the input gradient and the weight gradient.
_STOCK = Prices(80, 21, 20, 400, 580), Prices(90, 21, 5, 550, 700), Prices(90, 26, 40, 350, 540)
_DIRECT = Prices(30, 24, 250, 240, 210), Prices(25, 25, 100, 260, 450), Prices(30, 26, 50, 270, 820)
_WINOGRAD = (
    Prices(50, 23, 1800, 570, 2500),
    Prices(80, 24, 1800, 600, 4300),
    Prices(60, 27, 2000, 470, 6500),
)
_STOCK_DEPTHWISE = (
    Prices(80, 21, 0, 500, 8000),
    Prices(90, 24, 50, 700, 12000),
    Prices(85, 120, 0, 100, 100000),
)
_DIRECT_DEPTHWISE = (
    Prices(30, 43, 100, 300, 4200),
    Prices(25, 43, 100, 350, 4400),
    Prices(30, 49, 100, 250, 5600),
)


class Choice(NamedTuple):
    winograd: bool
    saved_us: float


def choose(layer: Filter, kind: Pass, images: int, threads: int, width: int) -> Choice | None:
    """None where stock is about as fast."""
    window = layer.window
    entries = max(window.inputs if kind is Pass.INPUTS else 0, window.outputs) * window.taps
    if images < 2 or entries > _MOST_TABLE_ENTRIES or layer.elements > _MOST_IMAGE_ELEMENTS:
        return None

    def time_us(
        prices: Prices, products: float, extra: float, images: int, copies: int = 1
    ) -> float:
        counts = (products * 8 / width, extra, images * layer.elements, copies * layer.weights)
        work_ps = sum(price * count for price, count in zip(prices[1:], counts))
        return prices.call_us + work_ps / threads / 1e6

    # Stock multiplies padding too, pads channels to whole registers, and is slow on narrow maps.
    depth = layer.weight_shape[1]
    pairs = _padded(layer.outputs, 8) * (depth if depth < 4 else _padded(depth, 8))
    products: float = images * window.outputs * window.taps * pairs
    prices = (_STOCK_DEPTHWISE if layer.depthwise else _STOCK)[kind]
    stock_us = time_us(prices, products, products / window[-1].outputs * 8 / width, images)
    too_wide = window[-1].taps > min(3, window[-1].inputs)
    if layer.depthwise and kind is Pass.WEIGHTS and too_wide:  # oneDNN goes one map at a time
        stock_us += _MAP_US * images * layer.outputs + _MAP_PRODUCT_PS * products / threads / 1e6

    lanes = _padded(images, width)
    turned = not layer.depthwise and kind is Pass.INPUTS
    pairs = layer.outputs * _padded(depth, 4) if turned else _padded(layer.outputs, 4) * depth
    rows = _padded(lanes // width * window.outputs, 1 if kind is Pass.WEIGHTS else 3)
    products = rows * width * window.taps * pairs * window.useful_share()
    if kind is Pass.WEIGHTS and window[-1].stride > 1 and not layer.depthwise:
        products *= 1.4  # of each cache line, half is used
    uncached = lanes * layer.elements if layer.elements > _CACHED_ELEMENTS else 0
    prices = (_DIRECT_DEPTHWISE if layer.depthwise else _DIRECT)[kind]
    times_us = {False: time_us(prices, products, uncached, lanes)}

    copies = threads if kind is Pass.WEIGHTS else 1
    gains = width == 8 or amd_cpu()  # beside a Xeon's two AVX-512 units, its transforms are slow
    if gains and suits_winograd(layer) and copies * layer.weights <= _MOST_COPIED_WEIGHTS:
        patches = lanes * math.prod(divide_up(axis.outputs, 2) for axis in window)
        patches = _padded(patches, 3 * width * threads)
        products, transforms = 16 * patches * pairs, patches * (layer.inputs + layer.outputs)
        times_us[True] = time_us(_WINOGRAD[kind], products, transforms, lanes, copies)

    winograd = min(times_us, key=times_us.__getitem__)
    crowd = max(threads - _FITTED_THREADS, 0)
    ours_us = times_us[winograd] * (1 + _CROWD_SHARE * crowd) + _CROWD_US * crowd
    if ours_us > _MARGIN[width] * stock_us:
        return None
    return Choice(winograd, stock_us - ours_us)


def suits_winograd(layer: Filter) -> bool:
    axes = [(axis.taps, axis.stride, axis.dilation, axis.padding <= 2) for axis in layer.window]
    return axes == [(3, 1, 1, True)] * 2 and not layer.depthwise


def _padded(count: int, multiple: int) -> int:
    return divide_up(count, multiple) * multiple
