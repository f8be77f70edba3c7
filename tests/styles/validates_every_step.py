"""A trainer class that scores the whole validation set after each step."""

import torch
import torch.nn.functional as F
from torch import nn


class Trainer:
    def __init__(self):
        self.net = nn.Sequential(nn.Linear(100, 400), nn.ReLU(), nn.Linear(400, 1))
        self.opt = torch.optim.AdamW(self.net.parameters())
        self.train_x, self.val_x = torch.randn(8000, 100), torch.randn(8000, 100)

    def score(self):
        with torch.no_grad():
            return F.mse_loss(self.net(self.val_x), self.val_x[:, :1]).item()

    def fit(self):
        for rows in self.train_x.split(64):
            self.opt.zero_grad()
            F.mse_loss(self.net(rows), rows[:, :1]).backward()
            self.opt.step()
            score = self.score()
        print(score)


Trainer().fit()
