"""All that a dataset's code can reach: attributes, items, closures and the globals it names."""

import dis
import gc
import itertools
import os
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from functools import cache
from operator import is_
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import UninitializedBuffer, UninitializedParameter

from torchpace.data.loading.seeding import GENERATOR_TYPES
from torchpace.data.transfer.packed_list import PackedList

_ATOMS: tuple[type, ...] = (int, float, complex, str, bytes, range, type(None), np.generic)
_ATOMS += (np.dtype, CodeType, FrameType)  # a frame leads to the whole program
_LAZY = (UninitializedParameter, UninitializedBuffer)
_CODE = (type, FunctionType, BuiltinFunctionType, MethodType, ModuleType)
# The same object in every process, or no part of the data.
_NOT_ENTERED = (
    "logging",
    "multiprocessing",
    "threading",
    "typing",
    "pathlib",
    "torch.utils.data.dataloader",
)
_LIBRARIES = (sysconfig.get_path("stdlib"), os.path.dirname(os.path.dirname(torch.__file__)))


class Reach:
    """Walks a level at a time, so that a list of millions costs a few passes in C."""

    def __init__(self, root: Any) -> None:
        self.tensors: list[torch.Tensor] = []
        self.arrays: list[np.ndarray] = []
        self.frames: list[Any] = []
        self.generators: list[Any] = []
        self.packed_lists: list[PackedList] = []
        self.containers: list[Any] = []  # lists, dicts and sets that hold something
        self.holders: list[Any] = []  # objects' attributes, and containers that are still empty
        self.globals: list[tuple[dict[str, Any], str]] = []
        self.examples: dict[type, Any] = {}  # one of each other type
        self.count = 0
        self._seen: dict[int, Any] = {}
        level = [root]
        while level:
            self.count += len(level)
            kinds, below = list(map(type, level)), []
            for kind in dict.fromkeys(kinds):
                if not issubclass(kind, _ATOMS) and not home_of(kind).startswith(_NOT_ENTERED):
                    alike = itertools.compress(level, map(is_, kinds, itertools.repeat(kind)))
                    below += self._enter(kind, list(alike))
            level = below
        del self._seen

    @property
    def data_bytes(self) -> int:
        """An estimate, from a thousand of the tensors."""
        step = len(self.tensors) // 1000 + 1
        sampled = sum(tensor.numel() * tensor.element_size() for tensor in self.tensors[::step])
        return step * sampled + sum(array.nbytes for array in self.arrays)

    def global_values(self) -> dict[tuple[str, str], Any]:
        """By module and name. A spawned worker would have only what importing gives them."""
        return {
            (_module_of(space), name): space[name]
            for space, name in self.globals
            if name in space and not isinstance(space[name], _CODE)
        }

    def set_globals(self, values: dict[tuple[str, str], Any]) -> None:
        for space, name in self.globals:
            if (_module_of(space), name) in values:
                space[name] = values[_module_of(space), name]

    def _enter(self, kind: type, objects: list[Any]) -> list[Any]:
        """Take note of `objects`, which are all of one kind, and give what they refer to."""
        if issubclass(kind, tuple | frozenset):
            return gc.get_referents(*objects)
        if issubclass(kind, torch.Tensor):
            if not issubclass(kind, _LAZY) and not _wraps_other_tensors(kind):
                self.tensors += objects
            return []
        fresh = {id(one): one for one in objects if id(one) not in self._seen}
        self._seen |= fresh
        objects = list(fresh.values())
        if issubclass(kind, np.ndarray):
            self.arrays += objects
        elif kind in GENERATOR_TYPES:
            self.generators += objects
        elif home_of(kind).startswith("pandas") and kind.__name__ in ("DataFrame", "Series"):
            self.frames += objects
            return [part for frame in objects for part in blocks_of(frame)]
        elif kind is PackedList:
            self.packed_lists += objects
        elif issubclass(kind, list | dict | set | deque):
            self.containers += filter(None, objects)
            self.holders += itertools.filterfalse(None, objects)
            return gc.get_referents(*objects)
        elif issubclass(kind, (type, FunctionType, ModuleType)):
            return [value for code in objects for value in self._enter_code(code)]
        elif objects:
            self.examples.setdefault(kind, objects[0])
            holders = (
                objects if is_native(kind) or not kind.__dictoffset__ else map(_attributes, objects)
            )
            return [kind, *self._hold(list(holders))]
        return []

    def _enter_code(self, code: Any) -> list[Any]:
        module = code.__name__ if isinstance(code, ModuleType) else str(code.__module__)
        found = []
        if isinstance(code, FunctionType):
            found = self._hold(list(code.__closure__ or ()))
        if not _is_the_users(module):
            return found
        if isinstance(code, type):
            return [*code.__bases__, *self._hold(gc.get_referents(vars(code)))]
        if isinstance(code, ModuleType):
            space, names = vars(code), [name for name in vars(code) if not name.startswith("__")]
        else:
            space, names = code.__globals__, list(_globals_named_in(code.__code__))
        self.globals += [(space, name) for name in names]
        return [*found, *map(space.get, names)]

    def _hold(self, holders: list[Any]) -> list[Any]:
        self.holders += holders
        return gc.get_referents(*holders)


def home_of(kind: type) -> str:
    return str(kind.__module__)  # a proxy class may define it as a property


def blocks_of(frame: Any) -> list[Any]:
    """A pandas object's data. The rest of it is bookkeeping, which changes with every read."""
    return [block.values for block in frame._mgr.blocks]


def _attributes(holder: Any) -> dict[str, Any]:
    return object.__getattribute__(holder, "__dict__")  # not through the class's own hooks


def _wraps_other_tensors(kind: Any) -> bool:
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_native(kind: type) -> bool:
    """Whether objects of `kind` keep state outside their attributes."""
    immutable, on_the_heap = 1 << 8, 1 << 9
    return any(
        base.__flags__ & (immutable | on_the_heap) != on_the_heap
        or type(vars(base).get("__new__")) is type(len)
        for base in kind.__mro__[:-1]
    )


def _module_of(space: dict[str, Any]) -> str:
    return space["__name__"].replace("__mp_main__", "__main__")


@cache
def _is_the_users(module: str | None) -> bool:
    path = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    installed = path.startswith(_LIBRARIES) or "site-packages" in path or "dist-packages" in path
    ours = (module or "").partition(".")[0] == "torchpace"
    return module in ("__main__", "__mp_main__") or bool(path and not installed and not ours)


def _globals_named_in(code: CodeType) -> Iterator[str]:
    if code.co_name != "__init__":
        yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_named_in(inner)
