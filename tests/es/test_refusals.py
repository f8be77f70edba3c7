"""Bad input gets an error that names the cause, and costs nothing."""

import pytest
import torch
from torch import nn

from torchpace import EvolutionStrategy


def aliased():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight.data = model[0].weight.data
    return model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"population": 7}, "even number"),
        ({"population": 0}, "even number"),
        ({"sigma": 0}, "sigma must be"),
        ({"sigma": float("nan")}, "sigma must be"),
        ({"lr": -1}, "lr must be"),
        ({"weight_decay": "much"}, "weight_decay must be"),
        ({"shaping": "ranks"}, "rank, standard"),
        ({"optimizer": "adam"}, "optimizer must be"),
        ({"optimizer": torch.optim.LBFGS}, "exact losses"),
        ({"optimizer": torch.optim.SGD(nn.Linear(2, 2).parameters())}, "lacks some"),
        ({"optimizer": torch.optim.SGD(nn.Linear(2, 2).parameters()), "lr": 1}, "give lr"),
        ({"model": torch.sin}, "torch.nn.Module"),
        ({"model": nn.Linear(2, 2).requires_grad_(False)}, "nothing to train"),
        ({"model": nn.LazyLinear(2)}, "run the model once"),
        ({"model": nn.Linear(2, 2, dtype=torch.complex64)}, "real numbers"),
        ({"model": aliased()}, "share memory"),
    ],
)
def test_settings(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        EvolutionStrategy(**{"model": nn.Linear(2, 2), **options})


@pytest.mark.parametrize(
    ("loss", "message"),
    [(torch.square, r"not shape \(3, 2\)"), (lambda _: None, "not NoneType"), (1.5, "function")],
)
def test_losses(loss, message):
    with pytest.raises((TypeError, ValueError), match=message):
        EvolutionStrategy(nn.Linear(2, 2), 4).step(torch.ones(3, 2), loss)


def test_ask_and_tell_out_of_turn():
    strategy = EvolutionStrategy(nn.Linear(2, 2), 4)
    with pytest.raises(RuntimeError, match="ask"):
        strategy.tell([1, 2, 3, 4])
    members = strategy.ask()
    with pytest.raises(ValueError, match="4 members, but fitness has 3"):
        strategy.tell([1, 2, 3])
    with pytest.raises(TypeError, match="one number for each"):
        strategy.tell(torch.ones(4, 2))
    assert strategy.tell([1, 2, 3, 4]).number == 0
    with pytest.raises(RuntimeError, match="past generation"):
        members[0]


def test_freezing_midway():
    strategy = EvolutionStrategy(nn.Linear(2, 2), 4)
    strategy.model.bias.requires_grad_(False)
    with pytest.raises(RuntimeError, match="trained parameters have changed"):
        strategy.ask()


def saved(model=None, **options):
    return EvolutionStrategy(model or nn.Linear(2, 2), 4, **options).state_dict()


@pytest.mark.parametrize(
    ("make_state", "message"),
    [
        (lambda: nn.Linear(2, 2).state_dict(), "not the state_dict"),
        (lambda: {**saved(), "format": 2}, "format 2"),
        (lambda: {"format": 1}, "lacks generation"),
        (lambda: saved(nn.Linear(3, 2)), "weight differs"),
        (lambda: saved(optimizer=torch.optim.SGD), "needs SGD"),
        (lambda: saved(sigma=lambda number: 0.1), "its schedule"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(make_state, message):
    strategy = EvolutionStrategy(nn.Linear(2, 2), 4)
    before = strategy.state_dict()
    with pytest.raises(ValueError, match=message):
        strategy.load_state_dict(make_state())
    assert strategy.seed == before["seed"]
    assert torch.equal(strategy.model.bias, before["model"]["bias"])
