"""Plain tensors and a hand-written update."""

import torch
import torch.nn.functional as F

x, y = torch.randn(16_384, 256), torch.randint(10, (16_384,))
first = (0.05 * torch.randn(256, 512)).requires_grad_()
second = (0.05 * torch.randn(512, 10)).requires_grad_()
for _ in range(12):
    for rows, labels in zip(x.split(512), y.split(512)):
        logits = torch.relu(rows @ first) @ second
        F.cross_entropy(logits, labels).backward()
        with torch.no_grad():
            for weights in (first, second):
                weights -= 0.1 * weights.grad
                weights.grad = None
