"""Anomaly detection stays on. Near miss: it is on for the first step only."""

import torch

from benchmarks.mistakes.training import Stopwatch, batch, mlp, stepper


def main(variant):
    step, data = stepper(mlp(64)), batch(64)
    torch.autograd.set_detect_anomaly(variant != "fixed")  # here
    with Stopwatch() as watch:
        for _ in range(400):
            step(*data)
            if variant == "near":
                torch.autograd.set_detect_anomaly(False)
    return watch.seconds
