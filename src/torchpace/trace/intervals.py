"""Sets of instants, as sorted intervals that do not touch."""

from typing import NamedTuple

import numpy as np


class Intervals(NamedTuple):
    start: np.ndarray
    end: np.ndarray

    @classmethod
    def covering(cls, start: np.ndarray, end: np.ndarray) -> "Intervals":
        """The union of spans in any order."""
        # Which start belongs to which end does not matter to a union.
        start, end = np.sort(start), np.sort(end)
        opens = np.ones(len(start), bool)
        opens[1:] = start[1:] > end[:-1]
        return cls(start[opens], end[np.roll(opens, -1)])

    def union(self, other: "Intervals") -> "Intervals":
        if not len(other.start):
            return self
        return self.covering(
            np.concatenate([self.start, other.start]), np.concatenate([self.end, other.end])
        )

    def total(self) -> int:
        return int((self.end - self.start).sum())

    def within(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """How much of each window is covered."""
        if not len(self.start):
            return np.zeros(np.shape(start), np.int64)
        covered = np.cumsum(self.end - self.start)

        def up_to(time: np.ndarray) -> np.ndarray:
            last = np.searchsorted(self.start, time, "right") - 1
            return np.where(last < 0, 0, covered[last] - np.maximum(self.end[last] - time, 0))

        return up_to(end) - up_to(start)

    def contains(self, time: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.start, time, "right") > np.searchsorted(self.end, time, "right")


def share_out(claims: list[Intervals], start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Give each instant of each window to the first claim on it; a last row holds the rest."""
    covered = [np.zeros(len(start), np.int64)]
    union = claims[0]
    for position, claim in enumerate(claims):
        union = union.union(claim) if position else union
        covered.append(union.within(start, end))
    return np.diff([*covered, end - start], axis=0)
