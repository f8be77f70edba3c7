"""One generation of evolution strategies, written each way that `bench_es` compares."""

import functools
import logging
import sys
import time

import torch
from torch import nn
from torch.func import functional_call
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import torchpace
from benchmarks.es_tasks import TASKS

SIGMA, RATE = 0.1, 0.005


def by_hand(task, population, evaluate):
    """The script's generation, with its teacher hoisted and torch's quicker random numbers."""

    def generation():
        centre = parameters_to_vector(task.model.parameters())
        noise = torch.randn(population // 2, len(centre), device=centre.device)
        loss = task.make_loss()
        gain = evaluate(centre, noise, SIGMA, loss) - evaluate(centre, noise, -SIGMA, loss)
        gain = (gain - gain.mean()) / (gain.std() + 1e-5)
        change = RATE / (len(noise) * SIGMA) * gain @ noise
        vector_to_parameters(centre - change, task.model.parameters())

    return generation


def loop(task, population):
    def evaluate(centre, noise, sigma, loss):
        losses = noise.new_empty(len(noise))
        for member, row in enumerate(noise):
            vector_to_parameters(centre.add(row, alpha=sigma), task.model.parameters())
            losses[member] = loss(task.model(task.inputs))
        return losses

    return by_hand(task, population, evaluate)


def vmap(task, population, chunk):
    shapes = {name: weight.shape for name, weight in task.model.named_parameters()}

    def evaluate(centre, noise, sigma, loss):
        def member(row):
            parts = centre.add(row, alpha=sigma).split([shape.numel() for shape in shapes.values()])
            weights = {name: part.view(shapes[name]) for name, part in zip(shapes, parts)}
            return loss(functional_call(task.model, weights, task.inputs))

        return torch.vmap(member, chunk_size=chunk)(noise)

    return by_hand(task, population, evaluate)


def evotorch(task, population):
    from evotorch.algorithms import PGPE
    from evotorch.neuroevolution import NEProblem

    logging.getLogger("evotorch").setLevel(logging.ERROR)
    losses = []
    problem = NEProblem("min", task.model, lambda network: losses[0](network(task.inputs)))
    search = PGPE(
        problem,
        popsize=population,
        center_learning_rate=RATE,
        stdev_learning_rate=0.1,
        stdev_init=SIGMA,
        center_init=parameters_to_vector(task.model.parameters()),
    )

    def generation():
        losses[:] = [task.make_loss()]
        search.step()

    return generation


def ours(task, population):
    strategy = torchpace.EvolutionStrategy(task.model, population, SIGMA, RATE)
    return lambda: strategy.step(task.inputs, task.make_loss())


def large_generation():
    """Seconds, and the peak memory of the whole process."""
    import resource

    sizes = 1000, 2000, 2000, 2000, 10
    layers = [part for pair in zip(sizes, sizes[1:]) for part in (nn.ReLU(), nn.Linear(*pair))]
    strategy = torchpace.EvolutionStrategy(nn.Sequential(*layers[1:]), 1000)
    started = time.perf_counter()
    strategy.step(torch.randn(16, 1000), lambda outputs: outputs.square().mean())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - started, peak * (1 if sys.platform == "darwin" else 1024)


@functools.lru_cache(maxsize=8)
def prepared(task, contender, population, *options):
    torch.manual_seed(1)
    return contender(TASKS[task](), population, *options)


@torch.no_grad()
def run(threads, *setting):
    torch.set_num_threads(threads)
    prepared(*setting)()
