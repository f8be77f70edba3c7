"""The library and the reading verbs, on inputs that nothing was tuned to: `breadth [--cold] [ROW]`.

Each row has a fresh process. With `--cold`, its first call also compiles the kernels.
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings

from benchmarks.pairs import PYTHON, ROOT, TORCHPACE, interleaved, median_ratio, timed_run
from benchmarks.results import record

TRACES = ROOT.parent / "shared" / "traces"


def augmenting(count, side, pipeline, channels_last=False):
    import torch
    from torchvision.transforms import v2

    import torchpace

    images = torch.randint(256, (count, 3, side, side), dtype=torch.uint8)
    images = images.contiguous(memory_format=torch.channels_last) if channels_last else images
    transform = v2.Compose(pipeline(v2, torch))
    ours = torchpace.batched(transform)
    return lambda: ours(images), lambda: torch.stack([transform(image) for image in images])


def loading(rows, width, batch_size, noise=False):
    import numpy as np
    import torch

    import torchpace

    class Table:
        def __init__(self):
            self.x, self.y = np.ones((rows, width), np.float32), np.arange(rows)

        def __len__(self):
            return rows

        def __getitem__(self, index):
            return self.x[index], self.y[index]

    class Noisy(Table):
        def __getitem__(self, index):
            return torch.from_numpy(self.x[index]) + torch.randn(width), self.y[index]

    dataset = Noisy() if noise else Table()
    kinds = torchpace.DataLoader, torch.utils.data.DataLoader
    loaders = [kind(dataset, batch_size, shuffle=True) for kind in kinds]
    return [lambda loader=loader: sum(1 for _ in loader) for loader in loaders]


def evolving(name, population):
    import torch

    from benchmarks import es_contenders, es_tasks

    torch.set_grad_enabled(False)
    ways = es_contenders.ours, es_contenders.loop
    return [way(es_tasks.TASKS[name](), population) for way in ways]


def starting(name):
    import torch

    import torchpace

    def watch():
        with torchpace.watch():
            torch.ones(3).sum()

    return (watch if name == "watch" else torchpace.accelerate), None


def reading(verb, *folders):
    page = os.path.join(tempfile.mkdtemp(), "page.html")
    paths = [str(TRACES / folder) for folder in folders]
    return lambda: timed_run([*TORCHPACE, verb, "--no-open", "--html", page, *paths]), None


def _small(v2, torch):
    return [v2.RandomCrop(32, 4), v2.RandomVerticalFlip(), v2.ToDtype(torch.float32, True)]


def _large(v2, torch):
    return [v2.Resize(384), v2.RandomRotation(20), v2.GaussianBlur(7), v2.RandomErasing()]


ROWS = {
    "batched-small": (augmenting, 4, 32, _small),
    "batched-large": (augmenting, 48, 640, _large),
    "batched-resize": (augmenting, 48, 480, lambda v2, _: [v2.Resize(224)], True),
    "batched-unknown": (augmenting, 64, 96, lambda v2, _: [v2.RandAugment()]),
    "loader-small": (loading, 500, 8, 4),
    "loader-large": (loading, 300_000, 100, 512),
    "loader-noisy-small": (loading, 2000, 8, 4, True),
    "loader-noisy-large": (loading, 50_000, 100, 256, True),
    "es-small": (evolving, "policy", 20),
    "es-large": (evolving, "transformer", 200),
    "accelerate": (starting, "accelerate"),
    "watch": (starting, "watch"),
    "view-small": (reading, "view", "HolisticTraceAnalysis/rocm_mi250_toy"),
    "view-large": (reading, "view", "."),
    "diff-small": (reading, "diff", "TraceLens/h100_bert", "TraceLens/vllm_graph"),
    "diff-large": (reading, "diff", "kineto/resnet50_workers0", "kineto/resnet50_workers4"),
}
NAMES = {
    "batched-small": "`batched`, 4 images of 32 px: crop, flip, convert",
    "batched-large": "`batched`, 48 of 640 px: resize, rotate, blur, erase",
    "batched-resize": "`batched`, 48 of 480 px, channels-last: resize",
    "batched-unknown": "`batched`, 64 of 96 px: `RandAugment`",
    "loader-small": "`DataLoader`, 500 NumPy rows, batch 4",
    "loader-large": "`DataLoader`, 300,000 rows, batch 512",
    "loader-noisy-small": "`DataLoader`, 2,000 rows with noise, batch 4 *",
    "loader-noisy-large": "`DataLoader`, 50,000 rows with noise, batch 256",
    "es-small": "`EvolutionStrategy`, MLP 17-64-64-6, 20 members *",
    "es-large": "`EvolutionStrategy`, a transformer layer, 200 members *",
    "accelerate": "`accelerate`",
    "watch": "`watch`, an empty block",
    "view-small": "`view`, a toy trace",
    "view-large": "`view`, all the public traces",
    "diff-small": "`diff`, two small traces",
    "diff-large": "`diff`, two of ResNet-50",
}


def seconds_of(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def measure(table, row):
    warnings.simplefilter("ignore")
    make, *arguments = ROWS[row]
    calls = dict(zip(("ours", "stock"), filter(None, make(*arguments))))
    timers = {name: functools.partial(seconds_of, call) for name, call in calls.items()}
    first_s, *_ = [timer() for timer in timers.values()]
    ours, *stock = interleaved(timers, 3 if first_s > 1 else 7).values()
    cells = {"First": f"{first_s:.2f} s", "Later": f"{statistics.median(ours) * 1e3:,.2f} ms"}
    if stock:
        cells["Against stock"] = f"{median_ratio(*stock, ours):.2f}x"
    record(table, NAMES[row], cells)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        sys.exit(measure(*sys.argv[2:]))
    for row in [word for word in sys.argv[1:] if word != "--cold"] or ROWS:
        with tempfile.TemporaryDirectory() as cache:
            cold = {"NUMBA_CACHE_DIR": cache} if "--cold" in sys.argv else {}
            table = "breadth-cold" if cold else "breadth"
            command = [*PYTHON, "-m", "benchmarks.bench_breadth", "--here", table, row]
            subprocess.run(command, env=os.environ | cold, stderr=subprocess.DEVNULL, check=True)
