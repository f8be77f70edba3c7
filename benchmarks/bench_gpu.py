"""The library on a GPU: `batched` and `EvolutionStrategy`, beside what users would write there."""

import dataclasses
import functools
import statistics
import sys
import time

import torch
import torch.nn.functional as F
from torchvision.transforms import v2

import torchpace
from benchmarks import es_contenders
from benchmarks.es_tasks import TASKS
from benchmarks.pairs import interleaved, median_ratio
from benchmarks.results import record


def augmenting(count, side, crop):
    images = torch.randint(256, (count, 3, side, side), dtype=torch.uint8, device="cuda")
    moves = [crop, v2.RandomHorizontalFlip(), v2.ColorJitter(0.4, 0.4, 0.4)]
    transform = v2.Compose([*moves, v2.ToDtype(torch.float32, True)])
    return {
        "ours": functools.partial(torchpace.batched(transform), images),
        "Against the loop": lambda: torch.stack([transform(image) for image in images]),
    }


def evolving(name):
    def task():
        found = TASKS[name]()
        labels = torch.randint(6, (len(found.inputs),), device="cuda")
        loss = functools.partial(F.cross_entropy, target=labels)
        on_gpu = {"model": found.model.cuda(), "inputs": found.inputs.cuda()}
        return dataclasses.replace(found, **on_gpu, make_loss=lambda: loss)

    population = TASKS[name]().population
    return {
        "ours": es_contenders.ours(task(), population),
        "Against the loop": es_contenders.loop(task(), population),
        "Against `vmap`": es_contenders.vmap(task(), population, population // 2),
    }


ROWS = {
    "batched-32": (augmenting, 512, 32, v2.RandomCrop(32, 4)),
    "batched-224": (augmenting, 256, 256, v2.RandomResizedCrop(224)),
    **{f"es-{name}": (evolving, name) for name in ("student", "mlp", "residual", "transformer")},
}
NAMES = {
    "batched-32": "`batched`, 512 images of 32 px: crop, flip, jitter",
    "batched-224": "`batched`, 256 images to 224 px: resized crop, flip, jitter",
    "es-student": "`EvolutionStrategy`, `student`, 400 members",
    "es-mlp": "`EvolutionStrategy`, `mlp`, 400 members",
    "es-residual": "`EvolutionStrategy`, `residual`, 16 members",
    "es-transformer": "`EvolutionStrategy`, `transformer`, 100 members",
}


def seconds_of(call):
    began = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - began


@torch.no_grad()
def main():
    if not torch.cuda.is_available():
        return print("There is no GPU.")
    for row in sys.argv[1:] or ROWS:
        make, *arguments = ROWS[row]
        timers = {n: functools.partial(seconds_of, call) for n, call in make(*arguments).items()}
        times = {name: each[1:] for name, each in interleaved(timers, 6).items()}
        ours = times.pop("ours")
        ratios = {name: f"{median_ratio(each, ours):.2f}x" for name, each in times.items()}
        record(
            "gpu-library", NAMES[row], {"Ours": f"{statistics.median(ours) * 1e3:.1f} ms", **ratios}
        )


if __name__ == "__main__":
    main()
