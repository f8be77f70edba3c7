"""Each item is smoothed again whenever it is read. Near miss: the model costs far more."""

import numpy as np
from torch.utils.data import DataLoader, Dataset

from benchmarks.mistakes.training import Stopwatch, mlp, stepper


def smooth(row):
    means = [row[max(at - 2, 0) : at + 3].mean() for at in range(len(row))]  # here
    return np.array(means, np.float32)


class Signals(Dataset):
    def __init__(self, count, once):
        self.rows, self.once = np.random.rand(count, 64).astype(np.float32), once
        if once:
            self.rows = np.stack([smooth(row) for row in self.rows])

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index] if self.once else smooth(self.rows[index]), index % 4


def main(variant):
    step = stepper(mlp(3000 if variant == "near" else 256))
    with Stopwatch() as watch:
        loader = DataLoader(Signals(256, once=variant != "slow"), batch_size=32)
        for _ in range(2 if variant == "near" else 10):
            for inputs, labels in loader:
                step(inputs, labels)
    return watch.seconds
