"""One worker for costly samples. Near miss: one worker that keeps up."""

import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.mistakes.training import Stopwatch, mlp, stepper


class Costly(Dataset):
    def __init__(self, terms):
        self.terms = terms

    def __len__(self):
        return 1280

    def __getitem__(self, index):
        return torch.full((64,), sum(n % 7 for n in range(self.terms)) / 1e5), index % 4


def main(variant):
    dataset, workers = Costly(100 if variant == "near" else 25_000), 1 + (variant == "fixed")
    step = stepper(mlp(1500 if variant == "near" else 32))
    with Stopwatch() as watch:
        for inputs, labels in DataLoader(dataset, 64, num_workers=workers):  # here
            step(inputs, labels)
    return watch.seconds
