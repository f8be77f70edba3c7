"""An allocator that returns every large block. Near miss: the same, with small blocks."""

import ctypes

from benchmarks.mistakes.training import Stopwatch, batch, mlp, stepper

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def main(variant):
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, 30 << 20 if variant == "fixed" else 512 << 10)
    mallopt(_M_TRIM_THRESHOLD, 1 << 30)
    width, steps = (128, 800) if variant == "near" else (1500, 160)
    step, data = stepper(mlp(width)), batch(16)
    with Stopwatch() as watch:
        for _ in range(steps):
            step(*data)
    return watch.seconds
