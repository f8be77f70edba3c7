"""The job that faults.py interrupts: torch, ours, spawn or ranks, then its name for files."""

import os
import sys
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


class Noisy(torch.utils.data.Dataset):
    def __init__(self):
        self.rows = [torch.randn(64) for _ in range(3000)]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index] + torch.randn(64)


def train(kind, name, rank=0):
    model = torch.nn.Linear(64, 64)
    if kind == "ranks":
        store = dist.FileStore(f"{name}.store", 2)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
        model = torch.nn.parallel.DistributedDataParallel(model)
    loader_class = torch.utils.data.DataLoader
    if kind == "ours":
        from torchpace import DataLoader as loader_class
    options = {"num_workers": 1, "multiprocessing_context": "spawn" if kind == "spawn" else "fork"}
    loader = loader_class(Noisy(), 100, **({} if kind == "ranks" else options))
    until = time.monotonic() + 25
    while time.monotonic() < until:
        for batch in loader:
            model(batch).square().mean().backward()
            time.sleep(0.01)
        if rank == 0:
            torch.save(model.state_dict(), f"{name}.part")
            os.replace(f"{name}.part", f"{name}.pt")


if __name__ == "__main__":
    torch.set_num_threads(1)
    kind, name = sys.argv[1:]
    if kind == "ranks":
        ranks = [mp.Process(target=train, args=(kind, name, rank)) for rank in range(2)]
        for process in ranks:
            process.start()
    else:
        train(kind, name)
