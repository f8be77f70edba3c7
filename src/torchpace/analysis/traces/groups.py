"""Grouping rows of columns, and turning the groups into table rows."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

Row = TypeVar("Row")


class Groups:
    """The distinct combinations of some columns of integers, none below -1."""

    def __init__(self, *columns: np.ndarray) -> None:
        self.of = np.zeros(len(columns[0]), np.int64)
        self.count = min(len(self.of), 1)
        for column in columns:
            width = int(column.max(initial=0)) + 2
            key = self.of * width + column + 1
            if self.count * width <= 4 * len(key) + 100_000:  # counting beats sorting
                numbers = np.cumsum(np.bincount(key) > 0) - 1
                self.of = numbers[key]
            else:
                self.of = np.unique(key, return_inverse=True)[1]
            self.count = int(self.of.max(initial=-1)) + 1

    def example(self, column: np.ndarray) -> np.ndarray:
        examples = np.empty(self.count, column.dtype)
        examples[self.of] = column
        return examples

    def sizes(self) -> np.ndarray:
        return np.bincount(self.of, minlength=self.count)

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.of, values, self.count)

    def extreme(self, which: np.ufunc, values: np.ndarray) -> np.ndarray:
        extremes = self.example(values)
        which.at(extremes, self.of, values)
        return extremes


def rows(make: Callable[..., Row], *columns: Iterable[Any], largest: np.ndarray) -> list[Row]:
    """One row per position, ordered by `largest`; a NaN becomes None."""
    made = list(map(make, *map(_values, columns)))
    return [made[position] for position in np.argsort(-largest, kind="stable").tolist()]


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where there is no whole."""
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)


def pick(table: list[Any], positions: np.ndarray) -> list[Any]:
    return [table[position] for position in positions.tolist()]


def _values(column: Iterable[Any]) -> Iterable[Any]:
    if not isinstance(column, np.ndarray):
        return column
    if column.dtype.kind == "f" and not (is_known := np.isfinite(column)).all():
        return np.where(is_known, column, np.array(None)).tolist()
    return column.tolist()
