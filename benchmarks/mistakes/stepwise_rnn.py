"""A GRU over long sequences. Near miss: an LSTM, which oneDNN fuses."""

import torch
from torch import nn

import torchpace
from benchmarks.mistakes.training import Stopwatch, stepper


class Classifier(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.rnn = kind(16, 64, batch_first=True)

    def forward(self, sequences):
        return self.rnn(sequences)[0][:, -1, :4]  # here


def main(variant):
    if variant == "fixed":
        torchpace.accelerate()
    step = stepper(Classifier(nn.LSTM if variant == "near" else nn.GRU))
    data = torch.randn(16, 300, 16), torch.randint(4, (16,))
    for _ in range(20 if variant == "fixed" else 1):  # the kernels load after a count of calls
        step(*data)
    with Stopwatch() as watch:
        for _ in range(20):
            step(*data)
    return watch.seconds
