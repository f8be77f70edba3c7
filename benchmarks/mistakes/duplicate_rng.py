"""Workers draw from the dataset's generator. Near miss: from the global one, which torch seeds."""

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.mistakes.training import mlp, stepper

UNIT = "repeated draws"


class Noise(Dataset):
    def __init__(self, rng):
        self.rng = rng

    def __len__(self):
        return 256

    def __getitem__(self, index):
        noise = (self.rng or np.random).normal(size=40_000)  # here
        return noise[:64].astype(np.float32), index % 4


def reseed(_):
    worker = torch.utils.data.get_worker_info()
    worker.dataset.rng = np.random.default_rng(worker.seed)


def main(variant):
    dataset = Noise(None if variant == "near" else np.random.default_rng(0))
    step, firsts = stepper(mlp()), []
    init = reseed if variant == "fixed" else None
    for inputs, labels in DataLoader(dataset, 16, num_workers=2, worker_init_fn=init):
        step(inputs, labels)
        firsts += inputs[:, 0].tolist()
    return len(firsts) - len(set(firsts))
