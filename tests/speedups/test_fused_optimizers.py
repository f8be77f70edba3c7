import functools
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn, optim

from tests.speedups.operators import SPECIAL, assert_as_accurate, threads, values
from torchpace.speedups import fused_optimizers

SHAPES = [(), (0,), (7,), (3, 4, 5, 5), (130, 9)]
SHARED = {"weight_decay": st.sampled_from([0, 0.1]), "maximize": st.booleans(), "lr": st.just(0.1)}
ADAMS = st.builds(
    functools.partial, st.sampled_from([optim.Adam, optim.AdamW]), amsgrad=st.booleans(), **SHARED
)
SGDS = st.builds(functools.partial, st.just(optim.SGD), momentum=st.just(0.9), **SHARED).flatmap(
    lambda sgd: st.sampled_from([{}, {"nesterov": True}, {"dampening": 0.3}]).map(
        lambda extra: functools.partial(sgd, **extra)
    )
)


def stepped(make, dtype=torch.float32, special=None, device="cpu"):
    parameters = [nn.Parameter(values(*shape).to(device, dtype)) for shape in SHAPES]
    parameters[3].data = parameters[3].data.to(memory_format=torch.channels_last)
    optimizer = make(parameters)
    for step in range(5):
        for number, parameter in enumerate(parameters):
            gradient = values(
                *parameter.shape, seed=step + 1, special=special if step == 4 else None
            )
            missing = number == 2 and step in (0, 2)  # so that step counts differ
            parameter.grad = None if missing else torch.empty_like(parameter).copy_(gradient)
        optimizer.step()
    return optimizer


def tensors_of(optimizer):
    parameters = optimizer.param_groups[0]["params"]
    state = [value for each in parameters for value in optimizer.state[each].values()]
    return [t.detach() for t in (*parameters, *(each.grad for each in parameters), *state)]


@settings(max_examples=50)
@given(ADAMS | SGDS, SPECIAL)
def test_steps_are_as_accurate_and_leave_no_trace(sped_up, make, special):
    with sped_up("fused-optimizers") as ledger:
        ours = stepped(make, special=special)
        pickled = pickle.dumps(ours)
    stock = stepped(make, special=special)
    assert bool(ledger.details("applied")) != make.keywords.get("amsgrad", False)
    assert_as_accurate(*map(tensors_of, (ours, stock, stepped(make, torch.float64, special))))
    assert ours.state_dict()["param_groups"] == stock.state_dict()["param_groups"]
    assert b"torchpace" not in pickled


@pytest.mark.cuda
@pytest.mark.parametrize("make", [optim.AdamW, functools.partial(optim.SGD, momentum=0.9)])
def test_state_stays_where_stock_keeps_it_on_cuda(sped_up, make):
    with sped_up("fused-optimizers") as ledger:
        ours = tensors_of(stepped(make, device="cuda"))
    assert ledger.details("applied")
    torch.testing.assert_close(ours, tensors_of(stepped(make, device="cuda")))


@pytest.mark.parametrize(
    "options",
    [{"fused": False}, {"foreach": False}, {"foreach": True}, {"lr": torch.tensor(0.1)}],
)
def test_the_users_choices_hold(sped_up, options):
    make = functools.partial(optim.Adam, **options)
    with sped_up("fused-optimizers") as ledger:
        ours = tensors_of(stepped(make))
    assert not ledger.details("applied")
    assert all(map(torch.equal, ours, tensors_of(stepped(make))))


@pytest.mark.parametrize(
    ("weight", "gradient"),
    [
        (values(4, 4), values(4, 4, seed=1).T),
        (values(4, 4), values(4, 4, seed=1).to_sparse()),
        (values(4, 8)[:, ::2], values(4, 8, seed=1)[:, ::2]),
        (values(4).bfloat16(), values(4).bfloat16()),
        (values(4).cfloat(), values(4).cfloat()),
    ],
    ids=["transposed", "sparse", "strided", "bfloat16", "complex"],
)
def test_odd_tensors_take_the_stock_step(sped_up, weight, gradient):
    def result():
        parameter = nn.Parameter(
            torch.empty_strided(weight.shape, weight.stride(), dtype=weight.dtype)
        )
        parameter.data.copy_(weight)
        parameter.grad = gradient
        optimizer = (
            optim.SGD([parameter], 0.1, 0.9) if gradient.is_sparse else optim.Adam([parameter])
        )
        optimizer.step()
        optimizer.step()
        return parameter

    with sped_up("fused-optimizers") as ledger:
        ours = result()
    assert ledger.details("fell back")
    assert torch.equal(ours, result())


def test_a_small_model_starts_no_threads_after_a_fork(sped_up, monkeypatch):
    monkeypatch.setattr(fused_optimizers, "_FIRST_PROCESS", 0)
    with threads(2), sped_up("fused-optimizers") as ledger:
        stepped(optim.Adam)
    assert not ledger.entries


def test_a_stale_graph_still_raises(sped_up):
    weight = nn.Parameter(values(3))
    loss = (weight * weight).sum()
    loss.backward(retain_graph=True)
    with sped_up("fused-optimizers"):
        optim.Adam([weight]).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
