"""The same steps with the whole probe attached and detached, turn about."""

import statistics
import sys
import tempfile
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from torchpace.boot.settings import Settings
from torchpace.probe.attach import attach, detach

TURN_S = 0.5


def trainer(width, batch_size):
    model = nn.Sequential(
        nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 4)
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    data = TensorDataset(torch.randn(50 * batch_size, 64), torch.randint(4, (50 * batch_size,)))

    def step_s(loader):
        began, steps = time.perf_counter(), 0
        while True:
            for inputs, labels in loader:
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(inputs), labels).backward()
                optimizer.step()
                steps += 1
                if time.perf_counter() - began > TURN_S:
                    return (time.perf_counter() - began) / steps

    return lambda: step_s(DataLoader(data, batch_size))


def watched(step_s, folder, age_s):
    recorder = attach(Settings(folder, watch=True))
    try:
        step_s()  # the first step's one-off costs
        recorder.timeline.first_step_at -= age_s  # sampling thins out over the first seconds
        return step_s()
    finally:
        detach(recorder)


rounds = int(sys.argv[1]) if sys.argv[1:] else 12
with tempfile.TemporaryDirectory() as folder:
    for step_s in (trainer(128, 32), trainer(768, 256)):
        step_s()
        for label, age_s in (("in the first seconds", 0), ("from 10 s on", 10)):
            pairs = [(step_s(), watched(step_s, folder, age_s)) for _ in range(rounds)]
            cost = statistics.median(on / off for off, on in pairs) - 1
            stock_ms = 1000 * statistics.median(off for off, _ in pairs)
            print(f"steps of {stock_ms:.1f} ms, {label}: {cost:+.1%}", flush=True)
