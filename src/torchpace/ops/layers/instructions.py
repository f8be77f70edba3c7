"""For inner loops written as LLVM instructions, so that each value stays in one register.

A register holds one element of WIDTH images. Addresses and offsets count bytes.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torchpace.ops.jit import helper, pointer
from torchpace.ops.simd import REGISTER_WIDTH, emit_splat, llvm_vector

WIDTH = REGISTER_WIDTH
BYTES = 4 * WIDTH
LANE_BITS = [1 << power for power in range(WIDTH.bit_length() - 1)]
FLOAT, INDEX, VECTOR = ir.FloatType(), ir.IntType(32), llvm_vector(WIDTH)


def instructions(emit: Callable[..., None]) -> Any:
    """Kernels call the result with one tuple, whose values `emit(builder, *values)` is given."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit(builder, *cgutils.unpack_tuple(builder, values[0]))

    def typing(context: Any, arguments: Any) -> Any:
        return types.void(arguments), generate

    typing.__name__ = emit.__name__
    return intrinsic(typing)


def _place(builder: Any, kind: Any, address: Any, *offsets: Any) -> Any:
    place = builder.inttoptr(address, cgutils.voidptr_t)
    for offset in offsets:
        place = builder.gep(place, [cgutils.intp_t(offset) if isinstance(offset, int) else offset])
    return builder.bitcast(place, kind.as_pointer())


def load(builder: Any, kind: Any, *place: Any) -> Any:
    """A place is an address and any offsets to add to it."""
    return builder.load(_place(builder, kind, *place), align=4)


def store(builder: Any, value: Any, *place: Any) -> None:
    builder.store(value, _place(builder, value.type, *place), align=4)


def load_spread(builder: Any, *place: Any) -> Any:
    return emit_splat(builder, load(builder, FLOAT, *place), WIDTH)


def exchange(builder: Any, low: Any, high: Any, bit: int) -> list[Any]:
    """Swap the lanes of `low` whose number has `bit` with those of `high` whose number has not."""
    lanes = [WIDTH + lane - bit if lane & bit else lane for lane in range(WIDTH)]
    masks = [ir.VectorType(INDEX, WIDTH)([lane + shift for lane in lanes]) for shift in (0, bit)]
    return [builder.shuffle_vector(low, high, mask) for mask in masks]


@contextlib.contextmanager
def rolled_loop(builder: Any, count: Any) -> Iterator[Any]:
    """A loop that LLVM may not unroll: that would push values out of their registers."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        last_block = builder.block
    module = builder.module
    rule = module.add_metadata(["llvm.loop.unroll.disable"])
    identity = ir.MDValue(module, [], name=str(len(module.metadata)))
    identity.operands = (identity, rule)
    last_block.terminator.set_metadata("llvm.loop", identity)


@helper(inline="always")
def table_at(address: int) -> Any:
    return numba.carray(pointer(address), 1 << 40, np.int32)


class Tables(list[np.ndarray]):
    """Keeps alive the int32 tables whose addresses a plan holds."""

    def addresses(self, *tables: np.ndarray) -> list[int]:
        self.extend(np.ascontiguousarray(table, np.int32) for table in tables)
        return [table.ctypes.data for table in self[-len(tables) :]]
