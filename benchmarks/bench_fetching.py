"""An epoch of torch's own loader, with and without the `fetching` and `collation` speed-ups."""

import statistics
import time
from functools import partial

import numpy as np
import torch
import torchvision
import torchvision.transforms as T
from torch.utils.data import DataLoader, Subset, TensorDataset

from benchmarks.choosing import installed
from benchmarks.pairs import interleaved, median_ratio
from benchmarks.results import record


def epoch_s(loader: DataLoader, speedups: tuple[str, ...]) -> float:
    with installed(*speedups):
        started = time.perf_counter()
        for _ in loader:
            pass
        return time.perf_counter() - started


def main() -> None:
    count = 4096
    normalise = T.Compose([T.ToTensor(), T.Normalize([0.286], [0.353])])
    fashion = torchvision.datasets.FashionMNIST("data", transform=normalise)
    datasets = {
        "`TensorDataset`": TensorDataset(torch.randn(count, 64), torch.arange(count)),
        "Fashion-MNIST, normalised": Subset(fashion, range(count)),
        "Small NumPy rows": [(np.ones(64, np.float32), np.int64(n)) for n in range(count)],
        "Lists of 64 tokens": [{"ids": list(range(64)), "label": n} for n in range(count)],
        "A list of tensors, where neither helps": [(torch.ones(64), n) for n in range(count)],
    }
    for label, dataset in datasets.items():
        cells = {}
        for batch_size in (1, 16, 128):
            loader = DataLoader(dataset, batch_size, sampler=range(min(count, 256 * batch_size)))
            sides = {"stock": (), "ours": ("collation", "fetching")}
            stock, ours = interleaved(
                {name: partial(epoch_s, loader, speedups) for name, speedups in sides.items()}, 5
            ).values()
            each_us = statistics.median(stock) / len(loader) * 1e6
            cells[f"Batch {batch_size}"] = f"{each_us:,.0f} µs, {median_ratio(stock, ours):.2f}x"
        record("fetching", label, cells)


if __name__ == "__main__":
    main()
