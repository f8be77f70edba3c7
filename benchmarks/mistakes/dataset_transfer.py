"""A list of tensors goes to a worker that is not forked. Near miss: a forked one."""

import torch.multiprocessing as mp
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.mistakes.training import Stopwatch, batch, mlp, stepper


def main(variant):
    inputs, labels = batch(1500)
    items = [(row.clone(), label.clone()) for row, label in zip(inputs, labels)]
    dataset = TensorDataset(inputs, labels) if variant == "fixed" else items
    mp.set_forkserver_preload(["torch"])
    method = "fork" if variant == "near" else "forkserver"
    loader = DataLoader(dataset, 300, num_workers=1, multiprocessing_context=method)  # here
    step = stepper(mlp())
    next(iter(DataLoader([0], num_workers=1, multiprocessing_context=method)))
    with Stopwatch() as watch:
        for _ in range(3):
            for inputs, labels in loader:
                step(inputs, labels)
    return watch.seconds
