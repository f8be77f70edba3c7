"""A teacher is asked about one batch again and again. Near miss: a new batch each time."""

import torch

from benchmarks.mistakes.training import Stopwatch, batch, mlp, stepper


def main(variant):
    teacher, step, (inputs, _) = mlp(1024).eval(), stepper(mlp(64)), batch()
    with Stopwatch() as watch:
        for number in range(120):
            if variant == "near":
                inputs, _ = batch()
            if variant != "fixed" or number == 0:
                with torch.no_grad():
                    wanted = teacher(inputs).argmax(1)  # here
            step(inputs, wanted)
    return watch.seconds
