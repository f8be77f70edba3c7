"""A worker rebinds a shared model's parameters. Near miss: those of its own copy."""

import copy

import torch
from torch import nn

from benchmarks.mistakes.training import batch, in_processes, mlp

UNIT = "untrained tensors"


@torch.no_grad()
def work(rank, shared, variant):
    model = copy.deepcopy(shared) if variant == "near" else shared
    for _ in range(20):
        moved = nn.utils.parameters_to_vector(model.parameters()) + 0.01
        if variant == "fixed":
            sizes = [parameter.numel() for parameter in model.parameters()]
            for parameter, part in zip(model.parameters(), moved.split(sizes)):
                parameter.copy_(part.view_as(parameter))
        else:
            nn.utils.vector_to_parameters(moved, model.parameters())  # here
        model(batch()[0])
    return 0


def main(variant):
    model = mlp().share_memory()
    before = copy.deepcopy(model)
    in_processes(1, work, model, variant)
    return sum(map(torch.equal, model.parameters(), before.parameters()))
