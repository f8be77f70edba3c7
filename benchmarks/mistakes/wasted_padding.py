"""Short sentences padded to 128. Near miss: long ones, padded to the same length."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.mistakes.training import Stopwatch, mlp, stepper


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.layers = nn.Embedding(100, 64), mlp()

    def forward(self, tokens):
        return self.layers(self.words(tokens)).mean(1)


def main(variant):
    longest = 128 if variant == "near" else 24
    rows = [torch.randint(1, 100, (longest - at % 12,)) for at in range(32 * 30)]
    tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True)
    if variant == "slow":
        tokens = F.pad(tokens, (0, 128 - longest))
    loader = DataLoader(TensorDataset(tokens, torch.randint(4, (len(rows),))), 32)  # here
    step = stepper(Tagger())
    with Stopwatch() as watch:
        for inputs, labels in loader:
            step(inputs, labels)
    return watch.seconds
