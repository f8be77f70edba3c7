"""Half of a layer's weights have decayed to 1e-40. Near miss: to 1e-20."""

import torch

from benchmarks.mistakes.training import Stopwatch, batch, mlp


def main(variant):
    model, (inputs, _) = mlp(512), batch()
    with torch.no_grad():
        model[2].weight[::2] = 1e-20 if variant == "near" else 1e-40
    torch.set_flush_denormal(variant == "fixed")
    with Stopwatch() as watch:
        for _ in range(300):
            model.zero_grad()
            model(inputs.roll(1, 0)).sum().backward()  # here
    return watch.seconds
