"""`torchpace.batched` against torchvision, kornia, OpenCV and albumentations, on one core."""

import os
import random
import statistics
import subprocess
import sys
from functools import partial

from benchmarks.pairs import PEERS_PYTHON, ROOT, interleaved, mean_call_s, median_ratio
from benchmarks.results import record

if __name__ == "__main__" and sys.argv[1:] != ["--with-peers"]:
    command = [*PEERS_PYTHON, "-m", "benchmarks.bench_batched", "--with-peers"]
    offline = {**os.environ, "NO_ALBUMENTATIONS_UPDATE": "1"}
    sys.exit(subprocess.run(command, cwd=ROOT, env=offline).returncode)

import albumentations as A
import cv2
import kornia.augmentation as K
import numpy as np
import torch
import torchvision
import torchvision.transforms as v1
from torchvision.transforms import v2

from torchpace import batched

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def opencv_perturbed(image):
    """One of augmented_list.py's four operations. A turn of hue leaves a gray image as it is."""
    choice = random.random()
    if choice < 0.25:
        return cv2.min(image * random.uniform(0.5, 1.5), 1.0)
    if choice < 0.5:
        return cv2.GaussianBlur(image, (5, 9), random.uniform(0.1, 0.8))
    if choice < 0.75:
        moved = CORNERS + INWARDS * np.float32(random.choices(range(6), k=8)).reshape(4, 2)
        return cv2.warpPerspective(image, cv2.getPerspectiveTransform(CORNERS, moved), (28, 28))
    return cv2.rotate(image, int(random.random() * 3))


CORNERS = np.float32([[0, 0], [27, 0], [27, 27], [0, 27]])
INWARDS = np.float32([[1, 1], [-1, 1], [-1, -1], [1, -1]])
KORNIA = [
    K.RandomBrightness((0.5, 1.5), p=1),
    K.RandomGaussianBlur((9, 5), (0.1, 0.8), p=1),
    K.RandomPerspective(0.4, p=1),
    *(lambda images, turns=turns: images.rot90(turns, (2, 3)) for turns in (1, 2, 3)),
]


def kornia_perturbed(images):
    choices = torch.tensor([3.0, 3, 3, 1, 1, 1]).multinomial(len(images), replacement=True)
    result = torch.empty_like(images)
    for choice, operation in enumerate(KORNIA):
        places = (choices == choice).nonzero()[:, 0]
        result[places] = operation(images[places])
    return result


def small_images():
    images = torchvision.datasets.FashionMNIST(ROOT / "data").data[:500, None] / 255
    arrays = images[:, 0].numpy()
    turns = [v1.RandomRotation((angle, angle)) for angle in (90, 180, 270)]
    pipeline = v1.RandomChoice(
        [
            v1.ColorJitter(brightness=0.5, hue=0.1),
            v1.GaussianBlur((5, 9), sigma=(0.1, 0.8)),
            v1.RandomPerspective(distortion_scale=0.4, p=1.0),
            v1.RandomChoice(turns),
        ]
    )
    ours = batched(pipeline)
    return len(images), {
        "`batched`": lambda: ours(images),
        "torchvision, image by image": lambda: torch.stack([pipeline(image) for image in images]),
        "kornia, on sub-batches": lambda: kornia_perturbed(images),
        "OpenCV, image by image": lambda: np.stack([opencv_perturbed(image) for image in arrays]),
    }


def large_images(hue):
    """Smooth noise of an ImageNet photograph's usual size; each peer gets its fastest layout."""
    coarse = torch.rand(32, 3, 47, 63)
    images = v2.functional.resize(coarse, [375, 500]).mul(255).byte()
    images = images.contiguous(memory_format=torch.channels_last)
    arrays = images.permute(0, 2, 3, 1).numpy()
    pipeline = v2.Compose(
        [
            v2.RandomResizedCrop(224),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(0.4, 0.4, 0.4, hue),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(MEAN, STD),
        ]
    )
    peer = A.Compose(
        [
            A.RandomResizedCrop((224, 224)),
            A.HorizontalFlip(),
            A.ColorJitter(0.4, 0.4, 0.4, hue, p=1),
            A.Normalize(MEAN, STD),
        ]
    )
    ours, planar = batched(pipeline), images.contiguous()
    return len(images), {
        "`batched`": lambda: ours(images),
        "`batched`, planar": lambda: ours(planar),
        "torchvision v2, image by image": lambda: torch.stack(
            [pipeline(image) for image in images]
        ),
        "torchvision v2, planar": lambda: torch.stack([pipeline(image) for image in planar]),
        "albumentations": lambda: np.stack([peer(image=image)["image"] for image in arrays]),
    }


def compare(table, count, contenders):
    for work in contenders.values():
        work()
    timers = {name: partial(mean_call_s, work, 0.1) for name, work in contenders.items()}
    times = interleaved(timers, 5)
    for name, each in times.items():
        cells = {"Images/s": f"{count / statistics.median(each):,.0f}"}
        if name != "`batched`":
            cells["`batched` is"] = f"{median_ratio(each, times['`batched`']):.1f}x"
        record(table, name, cells)


if __name__ == "__main__":
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    compare("batched-small", *small_images())
    compare("batched-large", *large_images(hue=0.1))
    compare("batched-without-hue", *large_images(hue=0))
