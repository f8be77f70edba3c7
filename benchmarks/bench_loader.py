"""`torchpace.DataLoader` against torch's loader at each of its settings.

Ours has no settings, but for `workers="auto"` where the work is the script's own (python, waiting).
Rows: fashion, jpeg, python, cheap, waiting, list. Name some to run only those.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torchvision
import torchvision.transforms as T
from PIL import Image
from torch.utils.data import DataLoader, Dataset, SubsetRandomSampler

import torchpace
from benchmarks.bench_transfer import start_workers
from benchmarks.pairs import PYTHON, interleaved, median_ratio
from benchmarks.results import record
from torchpace.machine.cores import available_cores


class Tokenised(Dataset):
    """Pure Python: split a sentence, and hash each run of three letters."""

    def __init__(self, count: int) -> None:
        words = np.random.default_rng(0).integers(10**7, size=(count, 40))
        self.sentences = [" ".join(map(str, row)) for row in words.tolist()]

    def __len__(self) -> int:
        return len(self.sentences)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        counts = [0] * 256
        for word in self.sentences[index].split():
            for start in range(len(word) - 2):
                counts[sum(map(ord, word[start : start + 3])) * 31 % 256] += 1
        return torch.tensor(counts), index % 10


class Rows(Dataset):
    """Next to no work, or a wait as for a network."""

    def __init__(self, count: int, wait_s: float = 0.0) -> None:
        self.rows, self.wait_s = [(torch.randn(32), n % 10) for n in range(count)], wait_s

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        if self.wait_s:
            time.sleep(self.wait_s)
        return self.rows[index]


def epoch_s(loader: DataLoader) -> float:
    started = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - started


def compare(
    label: str,
    dataset: Dataset,
    counts: list[int],
    rounds: int,
    workers: str | None = None,
    **options,
) -> None:
    loaders = {
        count: DataLoader(dataset, num_workers=count, persistent_workers=count > 0, **options)
        for count in counts
    }
    ours = loaders["ours"] = torchpace.DataLoader(
        dataset, workers=workers, persistent_workers=bool(workers), **options
    )
    epochs = interleaved({name: partial(epoch_s, one) for name, one in loaders.items()}, 1 + rounds)
    later = {name: statistics.median(times[1:]) for name, times in epochs.items()}
    best = min(counts, key=later.__getitem__)
    first_s = min(epochs[count][0] for count in counts)
    cells = {
        "torch's best epoch": f"{later[best]:.3f} s, {best or 'no'} workers",
        "Ours": f"{later['ours']:.3f} s",
        "Ratio": f"{median_ratio(epochs[best][1:], epochs['ours'][1:]):.2f}x",
        "First epoch: torch, ours": f"{first_s:.2f} s, {epochs['ours'][0]:.2f} s",
    }
    print(ours.plan)
    record("loader", label + (f', `workers="{workers}"`' if workers else ""), cells)


def fashion(counts: list[int], rounds: int) -> None:
    shake = T.RandomApply([T.RandomHorizontalFlip(), T.RandomCrop(28, padding=4)], p=0.5)
    shaken = T.Compose([T.Resize(28), T.ToTensor(), shake, T.Normalize([0.286], [0.353])])
    dataset = torchvision.datasets.FashionMNIST("data", transform=shaken)
    sampler = SubsetRandomSampler(torch.randperm(len(dataset)).tolist())
    label = "Fashion-MNIST: flip, crop, normalise"
    compare(label, dataset, counts, rounds, batch_size=128, sampler=sampler, drop_last=True)


def jpeg(counts: list[int], rounds: int) -> None:
    tiles = torchvision.datasets.FashionMNIST("data").data.numpy()
    crop = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToTensor()])
    with tempfile.TemporaryDirectory() as folder:
        for number in range(512):  # mosaics of ImageNet's usual size, and about its bytes
            mosaic = (
                tiles[number * 100 :][: 3 * 48].reshape(3, 6, 8, 28, 28).transpose(1, 3, 2, 4, 0)
            )
            path = Path(folder, str(number % 10), f"{number}.jpg")
            path.parent.mkdir(exist_ok=True)
            Image.fromarray(mosaic.reshape(168, 224, 3)).resize((500, 375)).save(path, quality=92)
        transform = T.Compose([crop, T.Normalize([0.5] * 3, [0.25] * 3)])
        dataset = torchvision.datasets.ImageFolder(folder, transform)
        label = "512 JPEGs of 500x375: resized crop to 224, flip, normalise"
        compare(label, dataset, counts, rounds, batch_size=32, shuffle=True)


def python(counts: list[int], rounds: int) -> None:
    label = "8,000 sentences, hashed in pure Python"
    compare(label, Tokenised(8_000), counts, rounds, "auto", batch_size=64, shuffle=True)


def cheap(counts: list[int], rounds: int) -> None:
    compare("50,000 rows from a list", Rows(50_000), counts, rounds, batch_size=64, shuffle=True)


def waiting(counts: list[int], rounds: int) -> None:
    dataset = Rows(4_096, wait_s=0.002)
    label = "4,096 samples that each wait 2 ms"
    compare(label, dataset, [8, 16, 32], rounds, "auto", batch_size=16, shuffle=True)


def long_list(counts: list[int], rounds: int) -> None:
    for items in (100, 240_000, 2_400_000):
        figures = start_workers(PYTHON, "--ours", "--items", str(items), "--side", "14")
        record("long-list", f"{items:,}", figures.cells())


def main() -> None:
    rows = {"list": long_list}
    rows = {row.__name__: row for row in (fashion, jpeg, python, cheap, waiting)} | rows
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(rows))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "This DataLoader will create")
    cores = available_cores()
    for name in args.rows:
        rows[name]([0, cores, 2 * cores], args.rounds)


if __name__ == "__main__":
    main()
