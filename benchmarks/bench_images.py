"""torchvision's transforms under `torchpace run`: single calls, then augmented_list.py.

`calls` or `workload` runs one of the two.
"""

import argparse
import statistics
import time

import torch
import torchvision.transforms as v1
from torchvision.transforms import v2

from benchmarks.choosing import installed
from benchmarks.pairs import compare_workload, interleaved, median_ratio
from benchmarks.results import record


def transforms(T, size):
    """Each with whether it takes a PIL image, or else a float tensor."""
    to_tensor = [v1.ToTensor()] if T is v1 else [T.ToImage(), T.ToDtype(torch.float32, scale=True)]
    normalize = T.Normalize([0.5], [0.25])
    flip, jitter = T.RandomHorizontalFlip(), T.ColorJitter(0.4, 0.4, 0.4, 0.1)
    return {
        "Normalize": (normalize, False),
        "RandomHorizontalFlip": (flip, False),
        "RandomCrop, reflected": (T.RandomCrop(size, 4, padding_mode="reflect"), False),
        "RandomResizedCrop": (T.RandomResizedCrop(size), False),
        "RandomRotation": (T.RandomRotation(30), False),
        "RandomAffine, bilinear": (T.RandomAffine(30, (0.1, 0.1), interpolation=2), False),
        "RandomPerspective": (T.RandomPerspective(p=1), False),
        "GaussianBlur": (T.GaussianBlur((5, 9)), False),
        "ColorJitter": (jitter, False),
        "PIL: to a float tensor": (T.Compose(to_tensor), True),
        "PIL: crop, flip, normalise": (
            T.Compose([T.RandomCrop(size, 4), flip, *to_tensor, normalize]),
            True,
        ),
        "PIL: resized crop, flip, jitter, normalise": (
            T.Compose([T.RandomResizedCrop(size), flip, jitter, *to_tensor, normalize]),
            True,
        ),
    }


def microseconds(transform, image, calls, speedups=()):
    with installed(*speedups):
        torch.manual_seed(0)
        transform(image)
        started = time.perf_counter()
        for _ in range(calls):
            transform(image)
        return (time.perf_counter() - started) / calls * 1e6


def compare_call(transform, image, calls):
    ours = "image-conversion", "image-kernels", "transform-draws"
    times = interleaved(
        {
            "stock": lambda: microseconds(transform, image, calls),
            "ours": lambda: microseconds(transform, image, calls, ours),
        },
        rounds=3,
    )
    stock, fast = map(statistics.median, times.values())
    return f"{stock:.0f} → {fast:.0f} ({median_ratio(*times.values()):.1f}x)"


def compare_calls():
    torch.set_num_threads(1)  # as in a loader's worker
    rows = {}
    for shape, calls in ((1, 28, 28), 100), ((3, 224, 224), 8):
        tensor = torch.rand(shape)
        for version, T in ("v1", v1), ("v2", v2):
            column = f"{'x'.join(map(str, shape))}, {version}"
            for name, (transform, takes_pil) in transforms(T, shape[1]).items():
                image = v1.functional.to_pil_image(tensor) if takes_pil else tensor
                rows.setdefault(name, {})[column] = compare_call(transform, image, calls)
    for name, cells in rows.items():
        record("image-calls", name, cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["calls", "workload"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--epochs", default="1")
    args = parser.parse_args()
    if args.part != "workload":
        compare_calls()
    if args.part != "calls":
        compare_workload("images", "augmented_list.py", "--epochs", args.epochs, rounds=args.rounds)
