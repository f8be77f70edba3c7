"""Takes exp, log, tanh and sqrt where torch calls MKL's vector maths, on one thread's share."""

from collections.abc import Callable

from torchpace.ops import simd
from torchpace.ops.activations import exp_to_the_limits, log, tanh
from torchpace.ops.native import Floats, Int32, override
from torchpace.ops.rows import WIDTH, read, write
from torchpace.ops.simd import Vector


def _override(symbol: str, function: Callable[[Vector], Vector]) -> None:
    @override(symbol)
    def apply(count: Int32, x: Floats, out: Floats) -> bool:
        for at in range(0, count, WIDTH):
            write(out, at, count, function(read(x, at, count)))
        return True


_override("vmsExp", exp_to_the_limits)
_override("vmsLn", log)
_override("vmsTanh", tanh)
_override("vmsSqrt", simd.sqrt)
