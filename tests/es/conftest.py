import copy

import pytest
import torch

import torchpace


@pytest.fixture(autouse=True)
def seeded_on_two_threads():
    """With many more threads than pairs, these small populations would not use the kernels."""
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


def mean_square(outputs):
    """Sensitive to where each number is, so that a wrong layout cannot pass."""
    places = torch.arange(outputs.numel(), device=outputs.device).reshape(outputs.shape)
    return (outputs - (places * 0.37).sin()).square().mean()


@pytest.fixture(scope="session")
def same_as_loop():
    """Step once, check every member's fitness against a plain loop, and give the generation."""

    def check(model, inputs, loss=mean_square, population=6, sigma=0.05, tolerance=2e-5):
        strategy = torchpace.EvolutionStrategy(model, population, sigma, seed=1)
        arguments = inputs if isinstance(inputs, tuple) else (inputs,)
        with torch.no_grad():
            expected = [
                -float(loss(member(*copy.deepcopy(arguments)))) for member in strategy.ask()
            ]
        generation = strategy.step(inputs, loss)
        assert generation.fitness.tolist() == pytest.approx(expected, rel=tolerance, nan_ok=True)
        return generation

    return check


@pytest.fixture(autouse=True)
def small_populations_use_threads(monkeypatch):
    monkeypatch.setattr("torchpace.es.population._WORTH_SHARING", 0)
