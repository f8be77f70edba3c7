"""A history that is copied on every step. Near miss: it is cut to a fixed length."""

import torch

from benchmarks.mistakes.training import Stopwatch, batch, mlp, stepper


def main(variant):
    step, data = stepper(mlp(128)), batch()
    history, parts = torch.empty(0, 64), []
    with Stopwatch() as watch:
        for _ in range(400):
            step(*data)
            if variant == "fixed":
                parts.append(data[0])
            else:
                history = torch.cat([history, data[0]])  # here
                history = history[-8192:] if variant == "near" else history
    return watch.seconds
