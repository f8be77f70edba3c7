"""A list of tensors goes to a spawned worker. Near miss: a forked one."""

from torch.utils.data import DataLoader, TensorDataset

from benchmarks.mistakes.training import Stopwatch, batch, mlp, stepper


def main(variant):
    inputs, labels = batch(4000)
    items = [(row.clone(), label.clone()) for row, label in zip(inputs, labels)]
    dataset = TensorDataset(inputs, labels) if variant == "fixed" else items
    method = "fork" if variant == "near" else "spawn"
    loader = DataLoader(dataset, 300, num_workers=1, multiprocessing_context=method)  # here
    step = stepper(mlp())
    with Stopwatch() as watch:
        for inputs, labels in loader:
            step(inputs, labels)
    return watch.seconds
