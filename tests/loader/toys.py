"""Datasets for the loader's tests, in a module that a new process can import cheaply."""

import io
import os
import random
import signal

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info


class Items(Dataset):
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


class Calls(Dataset):
    """Sample i is `function(i)`."""

    def __init__(self, function, length=12):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.function(index)


class Editing(Items):
    """Adds one to its stored tensor, in place, each time that it is read."""

    def __getitem__(self, index):
        item = self.items[index]
        tensor = item[0] if isinstance(item, tuple) else item
        tensor += 1
        return tensor


class Describing(Items):
    def __getitem__(self, index):
        tensor, label = self.items[index]
        saved = io.BytesIO()
        torch.save(tensor, saved)
        is_list = isinstance(self.items, list) and len(self.items[2:5]) == 3
        return tensor, label, saved.tell(), is_list, type(self.items).__name__


class Counting(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        numbers = range(worker.id, 10, worker.num_workers) if worker else range(10)
        return (torch.tensor([number]) for number in numbers)


def global_draws(_):
    return torch.tensor([torch.rand(()).item(), random.random(), np.random.rand()])


def pid(_):
    return os.getpid()


def fail_at_five(index):
    if index == 5:
        raise KeyError("no fifth sample")
    return index


def die_at_five(index):
    if index == 5:
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    return index


def large(index):
    return torch.full((50_000,), float(index))


def inspect_and_edit(tensors, results):
    """Runs in another process."""
    report = {
        name: (
            tensor.detach().clone().to_dense().tolist(),
            type(tensor).__name__,
            tensor.dtype,
            *(() if tensor.is_sparse else describe(tensor)),
        )
        for name, tensor in tensors.items()
    }
    report["same storage"] = tensors["whole"].untyped_storage() is tensors["row"].untyped_storage()
    report["same tensor"] = tensors["plain 0"] is tensors["again"]
    tensors["plain 1"].share_memory_()
    for name in ("plain 1", "row", "view", "held outside", "parameter"):
        tensors[name].data.add_(100)
    report["through alias"] = tensors["whole"].tolist()
    results.send((report, tensors["plain 2"]))
    results.recv()


def send_back_by_file(tensors, results):
    torch.multiprocessing.set_sharing_strategy("file_system")
    results.put(tensors)


def describe(tensor):
    storage = tensor.untyped_storage()
    return tensor.stride(), tensor.storage_offset(), storage.nbytes(), tensor.requires_grad
