"""Distil a small CNN on Fashion-MNIST by evolution strategies, with no gradient for the student.

    python examples/es_distill.py
    torchrun --nproc-per-node 2 examples/es_distill.py

It downloads the data set into ./data if it is not there.
"""

import argparse
import time

import filelock
import torch
import torch.nn.functional as F
import torchvision
from rich.progress import Progress
from torch import nn

import torchpace


def small_cnn(hidden):
    return nn.Sequential(
        nn.Conv2d(1, 10, 5), nn.MaxPool2d(2), nn.ReLU(),
        nn.Conv2d(10, 20, 5), nn.MaxPool2d(2), nn.ReLU(),
        nn.Flatten(), nn.Linear(320, hidden), nn.ReLU(), nn.Linear(hidden, 10),
    )  # fmt: skip


def fashion(train):
    with filelock.FileLock("data/download.lock"):  # so that ranks do not all download it at once
        data = torchvision.datasets.FashionMNIST("data", train, download=True)
    return (data.data[:, None] / 255 - 0.286) / 0.353, data.targets


def batches(images, labels, size, count):
    for _ in range(count):
        chosen = torch.randint(len(images), (size,))
        yield images[chosen], labels[chosen]


@torch.no_grad()
def accuracy(model, images, labels):
    guesses = torch.cat([model(part).argmax(1) for part in images.split(250)])
    return (guesses == labels).float().mean().item()


def train_teacher(training, steps):
    teacher = small_cnn(100)
    optimizer = torch.optim.Adam(teacher.parameters(), lr=0.003)
    for images, labels in batches(*training, 128, steps):
        optimizer.zero_grad()
        F.cross_entropy(teacher(images), labels).backward()
        optimizer.step()
    return teacher.requires_grad_(False)


def distillation_loss(teacher, images, labels):
    wanted = teacher(images).softmax(1)  # once for the batch, not once for each member

    def loss(logits):
        soft = F.kl_div(logits.log_softmax(1), wanted, reduction="batchmean")
        return soft + 0.5 * F.cross_entropy(logits, labels)

    return loss


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--generations", type=int, default=900)
    parser.add_argument("--population", type=int, default=400)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--teacher-steps", type=int, default=1000)
    parser.add_argument("--output", default="student.pt")
    args = parser.parse_args()

    torch.manual_seed(1)  # every rank has to see the same batches
    training, testing = fashion(train=True), fashion(train=False)
    teacher, student = train_teacher(training, args.teacher_steps), small_cnn(50)
    strategy = torchpace.EvolutionStrategy(student, args.population, sigma=0.01, lr=0.008)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(strategy.optimizer, args.generations)
    reports = strategy.rank == 0
    if reports:
        print(f"teacher: {accuracy(teacher, *testing):.1%} on the test set")

    started = time.perf_counter()
    with Progress(disable=not reports) as progress:
        task = progress.add_task("evolving", total=args.generations)
        for images, labels in batches(*training, args.batch_size, args.generations):
            generation = strategy.step(images, distillation_loss(teacher, images, labels))
            schedule.step()
            progress.update(task, advance=1, description=f"loss {generation.loss:.3f}")
            if reports and strategy.generation % 25 == 0:
                seconds, tested = time.perf_counter() - started, accuracy(student, *testing)
                print(f"generation {strategy.generation}, {seconds:.0f} s: {tested:.1%}")

    if reports:
        torch.save(student.state_dict(), args.output)
        saved = small_cnn(50)
        saved.load_state_dict(torch.load(args.output))
        print(f"student in {args.output}: {accuracy(saved, *testing):.1%} on the test set")


if __name__ == "__main__":
    main()
