"""A short run on however many ranks it is given. Each rank saves what it ended with."""

import os
import warnings

import torch
from torch import nn

import torchpace


def train(rank):
    torch.manual_seed(rank)  # ranks start with different weights, and would choose different seeds
    model = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    strategy = torchpace.EvolutionStrategy(model, population=10, sigma=0.1, lr=0.05)
    inputs = torch.randn(20, 5, generator=torch.Generator().manual_seed(7))
    fitness = [
        strategy.step(inputs, lambda outputs: outputs.square().mean()).fitness for _ in "abc"
    ]
    members = strategy.ask()
    fitness.append(strategy.tell([member.eval()(inputs).sum() for member in members]).fitness)
    result = {"fitness": torch.stack(fitness), "model": strategy.state_dict()["model"]}
    return strategy, {"result": result, "members": len(members)}


if __name__ == "__main__":
    rank = int(os.environ["RANK"])
    strategy, report = train(rank)
    with warnings.catch_warnings(record=True) as caught:
        strategy.step(torch.randn(20, 5), torch.std)
    report["on other inputs"] = [str(warning.message) for warning in caught]
    try:
        torchpace.EvolutionStrategy(nn.Linear(2, 2), population=4 + 2 * rank)
    except ValueError as error:
        report["on other settings"] = str(error)
    one_pair = torchpace.EvolutionStrategy(nn.Linear(2, 2), population=2)
    report["one pair"] = one_pair.step(torch.ones(3, 2), torch.sum).fitness.tolist()
    torch.save(report, f"rank{rank}.pt")
