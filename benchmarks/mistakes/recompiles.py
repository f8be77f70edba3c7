"""A new length on every step, with dynamic shapes off. Near miss: two lengths."""

import torch
import torch.nn.functional as F

from benchmarks.mistakes.training import Stopwatch, batch, mlp


def main(variant):
    model = mlp()
    compiled = torch.compile(model, backend="aot_eager", dynamic=variant == "fixed")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with Stopwatch() as watch:
        for number in range(80):
            inputs, labels = batch(32 + number % (2 if variant == "near" else 8))
            F.cross_entropy(compiled(inputs), labels).backward()  # here
            optimizer.step()
    return watch.seconds
