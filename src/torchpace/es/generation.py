"""What `step()` and `tell()` return."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch


@dataclass(frozen=True, eq=False)
class Generation:
    """Fitness is higher for better members; under `step()` it is minus the loss."""

    number: int  # from 0
    sigma: float
    fitness: torch.Tensor = field(repr=False)  # of every member on every rank, as float64
    mean: float  # these three leave out members whose fitness is not finite
    best: float
    std: float
    non_finite: int
    loss: float | None = None  # of the model itself, before this generation's update
    evaluator: str | None = None  # "kernels", "batched" or "loop"
    reason: str | None = None  # why the loop was needed


def summary(fitness: torch.Tensor) -> tuple[float, float, float, int]:
    values = fitness.numpy()
    finite = values[np.isfinite(values)]
    if not len(finite):
        return math.nan, math.nan, math.nan, len(fitness)
    with np.errstate(all="ignore"):
        mean, std = float(finite.mean()), float(finite.std())
    return mean, float(finite.max()), std, len(fitness) - len(finite)
