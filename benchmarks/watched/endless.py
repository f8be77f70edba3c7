"""Trains for ever, with its step count and last step's time in a file: WIDTH BATCH_SIZE FILE."""

import sys
import time

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

width, batch_size = map(int, sys.argv[1:3])
steps = memoryview(np.memmap(sys.argv[3], np.int64, "r+"))
model = nn.Sequential(
    nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 4)
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
data = TensorDataset(torch.randn(200 * batch_size, 64), torch.randint(4, (200 * batch_size,)))
loader = DataLoader(data, batch_size)
while True:
    for inputs, labels in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        steps[0], steps[1] = steps[0] + 1, time.perf_counter_ns()
