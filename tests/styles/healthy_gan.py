"""Two models and two optimizers."""

import torch
import torch.nn.functional as F
from torch import nn

maker = nn.Sequential(
    nn.Linear(16, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 64)
)
judge = nn.Sequential(nn.Linear(64, 256), nn.LeakyReLU(), nn.Linear(256, 1))
maker_opt, judge_opt = (torch.optim.Adam(net.parameters(), 2e-4) for net in (maker, judge))
real = torch.randn(25_600, 64).tanh()
for _ in range(3):
    for rows in real.split(256):
        fake = maker(torch.randn(256, 16))
        judge_opt.zero_grad()
        (F.softplus(-judge(rows)) + F.softplus(judge(fake.detach()))).mean().backward()
        judge_opt.step()
        maker_opt.zero_grad()
        F.softplus(-judge(fake)).mean().backward()
        maker_opt.step()
