"""Recognise a `__getitem__` that only looks rows up, such as `return self.x[i], self.y[i]`.

Its code is run once on stand-ins, without globals or built-ins, so it can reach nothing else.
"""

import dis
import functools
from types import CodeType, FunctionType
from typing import Any, NoReturn

import numpy as np
from torch import Tensor

_COLUMNS = (Tensor, np.ndarray, list, tuple)
_SETTINGS = (type(None), bool, int, float, str)
_UNSEEN_BY_STAND_INS = (
    *("PUSH_EXC_INFO", "SETUP_FINALLY", "MATCH_", "RETURN_GENERATOR", "YIELD"),
    *("STORE_ATTR", "STORE_GLOBAL", "DELETE_"),
)


class _Unknown:
    """A value on which no branch may depend."""

    __slots__ = ("_source",)

    def __init__(self, source: Any = None) -> None:
        self._source = source

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError

    __bool__ = __eq__ = __repr__ = __iter__ = _refuse


_INDEX = _Unknown()


class _Cell(_Unknown):
    __slots__ = ()


class _Column(_Unknown):
    __slots__ = ()

    def __getitem__(self, index: Any) -> _Cell:
        return _Cell(self._source) if index is _INDEX else self._refuse()


class _Dataset(_Unknown):
    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        dataset = object.__getattribute__(self, "_source")
        value = vars(dataset)[name]
        if hasattr(type(dataset), name) or type(value) not in _COLUMNS + _SETTINGS:
            raise TypeError
        return _Column(value) if type(value) in _COLUMNS else value


def only_looks_up(dataset: Any) -> bool:
    """Then making a sample draws nothing and changes nothing."""
    return type(dataset) in _COLUMNS or _sample_of(dataset) is not None


def columns_looked_up(dataset: Any) -> list[Any] | None:
    """Where each sample is a tuple of one row from each."""
    sample = _sample_of(dataset)
    if type(sample) is not tuple or {type(field) for field in sample} != {_Cell}:
        return None
    return [cell._source for cell in sample]


def _sample_of(dataset: Any) -> Any:
    kind = type(dataset)
    getter = getattr(kind, "__getitem__", None)
    if type(getter) is not FunctionType or kind.__getattribute__ is not object.__getattribute__:
        return None
    confined = _confined(getter.__code__)
    try:
        return confined(_Dataset(dataset), _INDEX) if confined else None
    except Exception:  # noqa: BLE001 - whatever it tried, that was more than a look-up
        return None


@functools.lru_cache(maxsize=256)
def _confined(code: CodeType) -> FunctionType | None:
    """Stand-ins cannot see an assignment, an identity test or a caught error.

    `self.name is None` is safe.
    """
    before = ""
    for step in dis.get_instructions(code):
        before = "" if step.is_jump_target else before
        tests_identity = step.opname == "IS_OP" or step.opname.endswith("_NONE")
        if step.opname.startswith(_UNSEEN_BY_STAND_INS) or (
            tests_identity and before != "LOAD_ATTR"
        ):
            return None
        before = before if step.opname == "LOAD_CONST" else step.opname
    return None if code.co_freevars else FunctionType(code, {"__builtins__": {}})
