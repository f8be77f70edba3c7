"""An all-reduce for each of eight accumulated batches. Near miss: much arithmetic for each."""

import contextlib

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.mistakes.training import Stopwatch, batch, mlp, on_two_ranks


def work(rank, variant):
    model = nn.parallel.DistributedDataParallel(mlp(64 if variant == "near" else 1024))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs, labels = batch(40_000 if variant == "near" else 16)
    with Stopwatch() as watch:
        for _ in range(3 if variant == "near" else 20):
            for part in range(8):
                skips = variant == "fixed" and part < 7
                with model.no_sync() if skips else contextlib.nullcontext():
                    F.cross_entropy(model(inputs), labels).backward()  # here
            optimizer.step()
            optimizer.zero_grad()
    return watch.seconds


def main(variant):
    return on_two_ranks(work, variant)
