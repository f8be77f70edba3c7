"""Evaluation with autograd on. Near miss: the same, on one batch."""

import torch
from torch import nn

from benchmarks.mistakes.training import Stopwatch, batch, mlp, stepper


def main(variant):
    model = nn.Sequential(*[nn.Sequential(nn.Linear(64, 64), nn.GELU()) for _ in range(8)], mlp(16))
    step, held_out = stepper(model), [batch(4096) for _ in range(1 if variant == "near" else 20)]
    with Stopwatch() as watch:
        for _ in range(4):
            model.train()
            for _ in range(60 if variant == "near" else 3):
                step(*batch())
            model.eval()
            with torch.set_grad_enabled(variant != "fixed"):
                outputs = [model(inputs) for inputs, _ in held_out]  # here
            del outputs
    return watch.seconds
