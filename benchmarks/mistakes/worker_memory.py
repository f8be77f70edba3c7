"""Workers read a list of strings. Near miss: they read only the first few."""

import time

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.mistakes.training import batch, mlp, stepper

UNIT = "MB"


class Captions(Dataset):
    def __init__(self, variant):
        self.captions = [f"{number:0400d}" for number in range(400_000)]
        if variant == "fixed":
            self.captions = np.array(self.captions, dtype="S400")
        self.reach = 2000 if variant == "near" else 400_000

    def __len__(self):
        return 64

    def __getitem__(self, index):
        for at in torch.randint(self.reach, (6000,)).tolist():
            len(self.captions[at])
        time.sleep(0.02)
        with open("/proc/self/smaps_rollup") as rollup:
            return int(rollup.read().split("Private_Dirty:")[1].split()[0]) / 1000


def main(variant):
    step, data = stepper(mlp()), batch()
    for megabytes in DataLoader(Captions(variant), 1, num_workers=2):  # here
        step(*data)
        private = megabytes.item()
    return private
