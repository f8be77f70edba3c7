"""From the members' fitness to the weight of each pair's noise."""

from collections.abc import Callable

import numpy as np


def _centred_ranks(fitness: np.ndarray) -> np.ndarray:
    """From -0.5 to 0.5. Equal members share a rank, so a tie moves nothing."""
    _, group, counts = np.unique(fitness, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts + 1) / 2
    return ranks[group] / (len(fitness) - 1) - 0.5


def _standardised(fitness: np.ndarray) -> np.ndarray:
    scaled = fitness / (np.abs(fitness).max() or 1)  # squares of huge losses would overflow
    return (scaled - scaled.mean()) / (scaled.std() or 1)


SHAPINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "rank": _centred_ranks,
    "standard": _standardised,
}


def pair_weights(fitness: np.ndarray, shaping: str) -> np.ndarray:
    """How much better each pair's first member did. NaN and infinity count as the worst fitness."""
    finite = np.isfinite(fitness)
    shaped = SHAPINGS[shaping](np.where(finite, fitness, fitness[finite].min()))
    return shaped[0::2] - shaped[1::2]
