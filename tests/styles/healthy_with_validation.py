"""A convolutional classifier with a validation loader and a checkpoint each epoch."""

import tempfile

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def loader(count):
    return DataLoader(TensorDataset(torch.randn(count, 1, 28, 28), torch.randint(10, (count,))), 64)


net = nn.Sequential(
    nn.Conv2d(1, 16, 3),
    nn.ReLU(),
    nn.Conv2d(16, 32, 3, 2),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(4608, 10),
)
opt = torch.optim.SGD(net.parameters(), 0.01, momentum=0.9)
train, validation = loader(3200), loader(640)
for _ in range(4):
    net.train()
    for x, y in train:
        opt.zero_grad()
        F.cross_entropy(net(x), y).backward()
        opt.step()
    net.eval()
    with torch.no_grad(), tempfile.TemporaryFile() as file:
        print(sum((net(x).argmax(1) == y).sum().item() for x, y in validation))
        torch.save(net.state_dict(), file)
