"""Accuracy counted in Python. Near miss: the same line, on every hundredth step."""

import torch

from benchmarks.mistakes.training import Stopwatch, batch, mlp, stepper


def main(variant):
    model = mlp()
    step, (inputs, labels) = stepper(model), batch()
    guesses = torch.randint(4, labels.shape)
    with Stopwatch() as watch:
        for number in range(500):
            step(inputs, labels)
            if variant == "fixed":
                (guesses == labels).sum().item()
            elif variant == "slow" or number % 100 == 0:
                sum(int(guesses[at] == labels[at]) for at in [*range(256)] * 2)  # here
    return watch.seconds
