"""Epochs of two batches. Near miss: the same workers, and two long epochs."""

from torch.utils.data import DataLoader, TensorDataset

from benchmarks.mistakes.training import Stopwatch, batch, mlp, stepper


def main(variant):
    size, epochs = (256 * 60, 2) if variant == "near" else (512, 24)
    dataset, lasting = TensorDataset(*batch(size)), variant == "fixed"
    loader = DataLoader(dataset, 256, num_workers=1, persistent_workers=lasting)  # here
    step = stepper(mlp(512))
    with Stopwatch() as watch:
        for _ in range(epochs):
            for inputs, labels in loader:
                step(inputs, labels)
    return watch.seconds
