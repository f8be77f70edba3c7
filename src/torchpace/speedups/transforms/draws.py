"""torchvision's draws from the global generator, made by the same operators on tensors that last.

Most of the cost of `torch.rand(1) < p` is the three tensors that it makes.
"""

import ctypes
import functools
import itertools
import math
import threading
from collections.abc import Sequence
from typing import Any

import torch

from torchpace.speedups.engine.checks import require_eager
from torchpace.speedups.engine.fallback import Unsupported
from torchpace.vision.kernels.geometry import central_box

_default_dtype, _default_device = torch.get_default_dtype, torch._C._get_default_device
_FLOAT32 = torch.float32
# For a smaller range, torch draws one 32-bit word and takes a remainder.
_ONE_WORD_RANGE = 12 * 10**6


class Draws:
    def __init__(self) -> None:
        with torch.inference_mode(False):
            self._float, self._integer = torch.zeros(1), torch.zeros(1, dtype=torch.int64)
            self._corners, self._order = (torch.zeros(n, dtype=torch.int64) for n in (8, 3))
        self._float_value = ctypes.c_float.from_address(self._float.data_ptr())
        self._integer_value = ctypes.c_int64.from_address(self._integer.data_ptr())

    def chance_over(self, p: float) -> float:
        """`torch.rand(1) - p`, whose sign is that of their comparison in float32."""
        self._float.uniform_()
        return self._float_value.value - ctypes.c_float(p).value

    def between(self, low: float, high: float) -> float:
        self._float.uniform_(low, high)
        return self._float_value.value

    def below(self, count: int) -> int:
        self._integer.random_(0, count)
        return self._integer_value.value

    def order(self) -> list[int]:
        """`torch.randperm(4)`, which swaps each place with one drawn from those left."""
        first, second, third = self._order.random_(0, 12).tolist()
        return _ORDERS[first % 4, second % 3, third % 2]

    def corners(self, width: int, height: int, distortion: float) -> tuple[Any, Any]:
        """The corners clockwise from the top left, and where RandomPerspective moves them to."""
        across, down = int(distortion * (width // 2)) + 1, int(distortion * (height // 2)) + 1
        # A remainder by the product keeps the remainder by each, so one call draws all eight.
        a, b, c, d, e, f, g, h = self._corners.random_(0, across * down).tolist()
        right, bottom = width - across, height - down
        return [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]], [
            [a % across, b % down],
            [right + c % across, d % down],
            [right + e % across, bottom + f % down],
            [g % across, bottom + h % down],
        ]

    def box(
        self,
        height: int,
        width: int,
        scale: Sequence[float],
        ratio: Sequence[float],
        logs: Sequence[float],
    ) -> tuple[int, int, int, int]:
        """RandomResizedCrop's top, left, height and width; `logs` are those of `ratio`."""
        for _ in range(10):
            area = height * width * self.between(scale[0], scale[1])
            self._float.uniform_(logs[0], logs[1]).exp_()
            aspect = self._float_value.value
            tall, wide = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < tall <= height and 0 < wide <= width:
                return self.below(height - tall + 1), self.below(width - wide + 1), tall, wide
        tall, wide = central_box(height, width, min(ratio), max(ratio))
        return (height - tall) // 2, (width - wide) // 2, tall, wide


_of_thread = threading.local()


def draws() -> Draws:
    """This thread's own; raises `Unsupported` where stock draws would be made some other way."""
    require_plain_torch()
    try:
        return _of_thread.draws
    except AttributeError:
        if not _torch_draws_remainders():
            raise Unsupported("this torch draws integers in a new way") from None
        _of_thread.draws = Draws()
        return _of_thread.draws


def require_plain_torch() -> None:
    require_eager()
    if _default_dtype() is not _FLOAT32 or _default_device() != "cpu":
        raise Unsupported("the default tensor is not a float32 on the CPU")


def _shuffled(first: int, second: int, third: int) -> list[int]:
    order = [0, 1, 2, 3]
    for place, word in enumerate((first, second, third)):
        other = place + word % (4 - place)
        order[place], order[other] = order[other], order[place]
    return order


_ORDERS = {words: _shuffled(*words) for words in itertools.product(range(4), range(3), range(2))}


@functools.cache
def _torch_draws_remainders() -> bool:
    """Check what `order` and `corners` rely on, with generators of our own."""
    ours, stock = (torch.Generator().manual_seed(1) for _ in range(2))
    words = torch.zeros(4, 4, dtype=torch.int64).random_(0, 12 * 10**6, generator=ours).tolist()
    return all(
        _shuffled(*row[:3]) == torch.randperm(4, generator=stock).tolist()
        and 7 + row[3] % 1000 == torch.randint(7, 1007, (1,), generator=stock).item()
        for row in words
    )


def require_number(p: object) -> None:
    if type(p) is not float and type(p) is not int:
        raise Unsupported


def require_small_distortion(width: int, height: int, distortion: float) -> None:
    require_number(distortion)
    if type(width + height) is not int or not (0 <= distortion <= 1 and width > 0 < height):
        raise Unsupported
    if (width // 2 + 1) * (height // 2 + 1) >= _ONE_WORD_RANGE:
        raise Unsupported


@functools.lru_cache(maxsize=64)
def float32_logs(*ratio: float) -> list[float]:
    return torch.log(torch.tensor(ratio)).tolist()
