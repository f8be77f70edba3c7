"""Keeps its images as Python lists, and converts each batch."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

images = np.random.rand(2048, 1024).tolist()
net = nn.Sequential(nn.Linear(1024, 64), nn.ReLU(), nn.Linear(64, 1024))
opt = torch.optim.Adam(net.parameters())
for _ in range(12):
    for at in range(0, 2048, 128):
        x = torch.tensor(images[at : at + 128])
        opt.zero_grad()
        F.mse_loss(net(x), x).backward()
        opt.step()
