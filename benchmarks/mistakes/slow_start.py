"""The data is stored as 40,000 tensors. Near miss: as 400."""

import os

import torch

from benchmarks.mistakes.training import Stopwatch, batch, mlp, stepper


def prepare(variant, folder):
    inputs, _ = batch(400 if variant == "near" else 40_000)
    stored = inputs if variant == "fixed" else [row.clone() for row in inputs]
    torch.save(stored, os.path.join(folder, "rows.pt"))


def main(variant):
    step, data = stepper(mlp()), batch()
    with Stopwatch() as watch:
        torch.load("rows.pt")  # here
        for _ in range(100):
            step(*data)
    return watch.seconds
