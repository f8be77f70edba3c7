"""A small language model, with accumulation, clipping and a schedule."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(400, 96), nn.Linear(96, 400)
        self.qkv = nn.ModuleList(nn.Linear(96, 288) for _ in range(3))
        self.mlp = nn.ModuleList(
            nn.Sequential(nn.Linear(96, 256), nn.GELU(), nn.Linear(256, 96)) for _ in range(3)
        )

    def forward(self, tokens):
        x = self.words(tokens)
        for qkv, mlp in zip(self.qkv, self.mlp):
            q, k, v = qkv(F.layer_norm(x, (96,))).chunk(3, -1)
            x = x + (q @ k.mT / 96**0.5).softmax(-1) @ v
            x = x + mlp(F.layer_norm(x, (96,)))
        return self.head(x)


net = Model()
opt = torch.optim.AdamW(net.parameters())
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(opt, 40)
loader = DataLoader(TensorDataset(torch.randint(400, (1600, 65))), 16, shuffle=True)
for number, (text,) in enumerate(loader):
    F.cross_entropy(net(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten()).backward()
    if number % 2:
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        opt.step()
        opt.zero_grad()
        schedule.step()
