"""The models, batches and losses on which evolution strategies are timed."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torchvision.models.resnet import BasicBlock

from benchmarks.workloads.es_distill import small_cnn


@dataclass(frozen=True)
class Task:
    model: nn.Module
    inputs: torch.Tensor
    make_loss: Callable[[], Callable]  # once a generation, so that a teacher's pass is timed
    population: int


def fashion(count):
    data = torchvision.datasets.FashionMNIST("data")
    return (data.data[:count, None] / 255 - 0.286) / 0.353, data.targets[:count]


def classifying(model, inputs, labels, population):
    return Task(model, inputs, lambda: lambda logits: F.cross_entropy(logits, labels), population)


def student():
    model, teacher, (images, labels) = small_cnn(50), small_cnn(100), fashion(256)

    def make_loss():
        wanted = teacher(images).softmax(1)

        def loss(logits):
            soft = F.kl_div(logits.log_softmax(1), wanted, reduction="batchmean")
            return soft + 0.5 * F.cross_entropy(logits, labels)

        return loss

    return Task(model, images, make_loss, 400)


def mlp():
    layers = nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    return classifying(nn.Sequential(nn.Flatten(), *layers), *fashion(256), 400)


def policy():
    layers = nn.Linear(17, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 6)
    return classifying(nn.Sequential(*layers), torch.randn(100, 17), torch.randint(6, (100,)), 400)


def residual():
    """ResNet-8, with BatchNorm in training mode."""

    def halving(width):
        shortcut = nn.Conv2d(width, 2 * width, 1, 2, bias=False), nn.BatchNorm2d(2 * width)
        return BasicBlock(width, 2 * width, 2, nn.Sequential(*shortcut))

    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(),
        BasicBlock(16, 16), halving(16), halving(32),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10),
    )  # fmt: skip
    torch.func.replace_all_batch_norm_modules_(model)  # `vmap` cannot update running statistics
    return classifying(model, *fashion(256), 16)


def deep_mlp():
    sizes = 784, 300, 300, 100, 10
    layers = [part for pair in zip(sizes, sizes[1:]) for part in (nn.ELU(), nn.Linear(*pair))]
    return classifying(nn.Sequential(nn.Flatten(), *layers[1:]), *fashion(128), 400)


class PlainBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, images):
        return images + self.second(F.relu(self.first(F.relu(images))))


def colour_residual():
    """Pre-activation blocks without normalisation, on 32x32 colour images."""
    model = nn.Sequential(
        nn.Conv2d(3, 12, 3, padding=1), nn.MaxPool2d(3, 2, 1), PlainBlock(12),
        nn.Conv2d(12, 24, 3, padding=1), nn.MaxPool2d(3, 2, 1), PlainBlock(24),
        nn.ReLU(), nn.Flatten(), nn.Linear(24 * 8 * 8, 10),
    )  # fmt: skip
    return classifying(model, torch.randn(128, 3, 32, 32), torch.randint(10, (128,)), 100)


def transformer():
    """Mostly operators that have no kernel of ours."""
    model = nn.Sequential(
        nn.Flatten(1, 2), nn.Linear(28, 64),
        nn.TransformerEncoderLayer(64, 4, 128, dropout=0, batch_first=True),
        nn.Flatten(), nn.Linear(28 * 64, 10),
    )  # fmt: skip
    return classifying(model, *fashion(64), 100)


TASKS = {
    task.__name__: task
    for task in (student, mlp, deep_mlp, policy, residual, colour_residual, transformer)
}
