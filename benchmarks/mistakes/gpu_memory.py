"""Activations that nearly fill the GPU; fixed by checkpointing. Near miss: they fill half."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint_sequential

UNIT = "GB"
LAYERS, WIDTH = 64, 256


def main(variant):
    layers = [part for _ in range(LAYERS) for part in (nn.Linear(WIDTH, WIDTH), nn.Tanh())]
    model = nn.Sequential(*layers).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    wanted_bytes = (0.5 if variant == "near" else 0.93) * torch.cuda.mem_get_info()[1]
    inputs = torch.randn(int(wanted_bytes / (LAYERS + 3) / WIDTH / 4), WIDTH, device="cuda")
    for _ in range(4):
        optimizer.zero_grad()
        if variant == "fixed":
            checkpoint_sequential(model, 8, inputs, use_reentrant=False).mean().backward()
        else:
            model(inputs).mean().backward()
        optimizer.step()
    torch.cuda.synchronize()
    return torch.cuda.max_memory_allocated() / 1e9
