"""Writes a summary of every layer to a log on every step."""

import logging
import os
import tempfile

import torch
import torch.nn.functional as F
from torch import nn

log = logging.getLogger("train")
log.setLevel(logging.INFO)
net = nn.Sequential(
    nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 2)
)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
with tempfile.TemporaryDirectory() as folder:
    log.addHandler(logging.FileHandler(os.path.join(folder, "train.log")))
    for step in range(350):
        opt.zero_grad()
        F.cross_entropy(net(torch.randn(64, 64)), torch.randint(2, (64,))).backward()
        opt.step()
        for name, weight in net.named_parameters():
            log.info("step %d %s %s", step, name, weight)
