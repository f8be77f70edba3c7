"""One start of spawned workers over a list of tensors: seconds to the first batch, and memory."""

import argparse
import io
import json
import random
import time
from pathlib import Path

import psutil
import torch
from torch.utils.data import DataLoader

from benchmarks.workloads.augmented_list import Perturbed


def job_megabytes() -> float:
    """Every process's own memory, and each shared block once. Libraries are left out."""
    total, blocks = 0, {}
    for process in [psutil.Process(), *psutil.Process().children()]:
        total += sum(part.anonymous for part in process.memory_maps())
        for file in Path(f"/proc/{process.pid}/fd").iterdir():
            if "memfd:torchpace" in str(file.resolve()):
                blocks[file.stat().st_ino] = file.stat().st_blocks * 512
    return (total + sum(blocks.values())) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--items", type=int, required=True)
    parser.add_argument("--side", type=int, default=28)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--file", help="take the items from this file, not from a generator")
    parser.add_argument("--ours", action="store_true", help="use torchpace.DataLoader")
    args = parser.parse_args()
    loader_type = DataLoader
    if args.ours:
        from torchpace import DataLoader as loader_type

    empty_mb = job_megabytes()
    dataset = Perturbed(args.file or _empty_list())
    dataset.pairs = dataset.pairs[: args.items] or [
        (torch.rand(1, args.side, args.side), random.randrange(10)) for _ in range(args.items)
    ]
    before_mb = job_megabytes()
    loader = loader_type(
        dataset, 10, shuffle=True, num_workers=args.workers, multiprocessing_context="spawn"
    )
    started = time.perf_counter()
    batches = iter(loader)
    next(batches)
    first_batch_s = time.perf_counter() - started
    for _ in zip(range(args.workers), batches):  # until every worker is up
        pass
    figures = {"dataset_mb": before_mb - empty_mb, "job_mb": job_megabytes()}
    print(json.dumps({"first_batch_s": first_batch_s, **figures}))


def _empty_list() -> io.BytesIO:
    file = io.BytesIO()
    torch.save([], file)
    file.seek(0)
    return file


if __name__ == "__main__":
    main()
