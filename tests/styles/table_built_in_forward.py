"""Builds its positional table again on every call."""

import math

import torch
import torch.nn.functional as F
from torch import nn


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(500, 64)
        self.block = nn.TransformerEncoderLayer(64, 4, 128, dropout=0, batch_first=True)
        self.head = nn.Linear(64, 3)

    def forward(self, tokens):
        table = torch.zeros(tokens.shape[1], 64)
        for position in range(tokens.shape[1]):
            for unit in range(0, 64, 2):
                table[position, unit] = math.sin(position / 10000 ** (unit / 64))
                table[position, unit + 1] = math.cos(position / 10000 ** (unit / 64))
        return self.head(self.block(self.words(tokens) + table).mean(1))


net = Encoder()
opt = torch.optim.Adam(net.parameters())
for _ in range(60):
    opt.zero_grad()
    F.cross_entropy(net(torch.randint(500, (16, 48))), torch.randint(3, (16,))).backward()
    opt.step()
