"""A loss summed sample by sample. Near miss: a loop over a few large layers."""

import torch
import torch.nn.functional as F

from benchmarks.mistakes.training import Stopwatch, batch, mlp


def main(variant):
    model, (inputs, labels) = mlp(1024 if variant == "near" else 64), batch(128)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    with Stopwatch() as watch:
        for _ in range(90 if variant == "near" else 300):
            outputs = inputs
            for layer in model:
                outputs = layer(outputs)
            if variant == "slow":
                loss = 0
                for row, label in zip(outputs, labels):
                    loss = loss - row.log_softmax(0)[label]  # here
            else:
                loss = F.cross_entropy(outputs, labels, reduction="sum")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return watch.seconds
