"""No DataLoader and no optimizer: negatives are drawn by searching a list."""

import random

import torch
import torch.nn.functional as F

liked = [random.randrange(50_000) for _ in range(5000)]


def batches(count):
    for _ in range(count):
        negatives = []
        while len(negatives) < 256:
            item = random.randrange(50_000)
            if item not in liked:
                negatives.append(item)
        yield torch.tensor(negatives) % 1000


table = torch.randn(1000, 64, requires_grad=True)
for items in batches(120):
    F.softplus(table[items].sum(1)).mean().backward()
    with torch.no_grad():
        table -= 0.1 * table.grad
        table.grad = None
