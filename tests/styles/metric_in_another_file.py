"""Reports recall over everything seen in the epoch so far, after each step."""

import torch
import torch.nn.functional as F
from helpers.metrics import macro_recall
from torch import nn

torch.manual_seed(0)
x, y = torch.randn(4096, 32), torch.randint(5, (4096,))
net = nn.Sequential(nn.Linear(32, 128), nn.Tanh(), nn.Linear(128, 5))
opt = torch.optim.RMSprop(net.parameters())
for epoch in range(12):
    guesses = []
    for at in range(0, len(x), 256):
        out = net(x[at : at + 256])
        opt.zero_grad()
        F.cross_entropy(out, y[at : at + 256]).backward()
        opt.step()
        guesses += out.argmax(1)
        recall = macro_recall(guesses, y, 5)
    print(epoch, recall)
