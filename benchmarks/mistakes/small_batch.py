"""One sample a step. Near miss: 16."""

from torch.utils.data import DataLoader, TensorDataset

from benchmarks.mistakes.training import Stopwatch, batch, mlp, stepper


def main(variant):
    size = {"slow": 1, "near": 16, "fixed": 32}[variant]
    loader = DataLoader(TensorDataset(*batch(4000)), size)  # here
    step = stepper(mlp())
    with Stopwatch() as watch:
        for inputs, labels in loader:
            step(inputs, labels)
    return watch.seconds
