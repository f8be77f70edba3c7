"""distribution-checks and categorical-sampling."""

import functools
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import distributions as d

from tests.speedups.operators import SPECIAL, assert_as_accurate, values

NAN, INF = float("nan"), float("inf")
EDGES = st.sampled_from(
    [0.0, -0.0, 1.0, 2.0, 3.0, 0.5, -1.0, 1e-45, -1e-45, 1 + 2e-7, NAN, INF, -INF]
)
SHAPES = st.sampled_from([(), (1,), (3,), (2, 3), (1, 3), (2, 1), (0, 3), (2, 2, 3)])
ROWS = st.lists(st.integers(1, 9), min_size=1, max_size=3)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="overrides need Linux")


class Masked(d.Categorical):
    def __init__(self, logits, **options):
        super().__init__(logits=logits.clamp(max=2), **options)


MAKERS = [
    lambda x, **options: d.Categorical(logits=x, **options),
    lambda x, **options: d.Bernoulli(logits=x, **options),
    lambda x, **options: d.Normal(x, 1.0, **options),
    lambda x, **options: d.Normal(torch.zeros(2, 3), x, **options),
    lambda x, **options: d.Beta(x, x, **options),
    *(d.Categorical, d.OneHotCategorical, d.Bernoulli, d.Exponential, d.Poisson, Masked),
]


@st.composite
def tensors(draw, dtypes=(torch.float32, torch.float64)):
    tensor = torch.full(draw(SHAPES), draw(st.sampled_from([1.0, 0.25])))
    if tensor.numel() and draw(st.booleans()):
        tensor.view(-1)[draw(st.integers(0, tensor.numel() - 1))] = draw(EDGES)
    view = draw(st.sampled_from([torch.clone, torch._neg_view, lambda x: x.expand(2, *x.shape)]))
    return view(tensor.to(draw(st.sampled_from(dtypes))))


def outcome(make, parameter, value, **options):
    try:
        distribution = make(parameter, **options)
        return repr((vars(distribution), distribution.log_prob(value)))
    except (ValueError, RuntimeError, IndexError) as error:
        return repr(error)


@pytest.fixture(autouse=True)
def checks_on(monkeypatch):
    monkeypatch.setattr(d.Distribution, "_validate_args", True)  # torch.compile turns them off


@settings(max_examples=600)
@given(
    st.sampled_from(MAKERS),
    tensors(),
    tensors([torch.float32, torch.int64, torch.int32]),
    st.sampled_from([None, None, True, False]),
)
def test_checks_give_stocks_verdicts_and_objects(sped_up, make, parameter, value, validate):
    with sped_up("distribution-checks"):
        ours = outcome(make, parameter, value, validate_args=validate)
    assert ours == outcome(make, parameter, value, validate_args=validate)


@pytest.mark.parametrize("make", [*MAKERS[:4], d.Categorical, d.Bernoulli, Masked])
def test_a_policy_calls_none_of_stocks_checks(sped_up, monkeypatch, make):
    monkeypatch.delattr(torch, "_is_all_true")
    with sped_up("distribution-checks") as log:
        policy = make(values(2, 3).sigmoid().requires_grad_())
        policy.log_prob(policy.sample())
    assert log.details("applied")


@pytest.mark.parametrize("error", [-2e-6, -1e-6, -5e-7, 0, 5e-7, 9e-7, 1.1e-6, 2e-6])
def test_a_simplex_has_stocks_tolerance(sped_up, error):
    class Unnormalised(d.Distribution):
        arg_constraints = {"probs": d.constraints.simplex}

        def __init__(self, probs):
            self.probs = probs
            super().__init__()

    result = functools.partial(outcome, Unnormalised, torch.tensor([0.3, 0.3, 0.4 + error]), None)
    with sped_up("distribution-checks"):
        ours = result()
    assert ours == result()


def test_a_subclasss_own_support_is_asked_once(sped_up):
    class Narrow(d.Normal):
        asked = 0

        @property
        def support(self):
            self.asked += 1
            return d.constraints.unit_interval

    with sped_up("distribution-checks"), pytest.raises(ValueError, match="within the support"):
        (narrow := Narrow(0.0, 1.0)).log_prob(torch.tensor(2.0))
    assert narrow.asked == 1


@on_linux
@settings(max_examples=60)
@given(ROWS, SPECIAL, st.booleans(), st.sampled_from([1, 100]))
def test_logsumexp_is_as_accurate(sped_up, shape, special, keepdim, scale):
    logits = values(*shape, special=special) * scale
    with sped_up("categorical-sampling") as log:
        ours = logits.logsumexp(-1, keepdim)
        assert log.details("applied")
    assert_as_accurate(
        [ours], [logits.logsumexp(-1, keepdim)], [logits.double().logsumexp(-1, keepdim)]
    )


def drawn(weights, *args, **kwargs):
    torch.manual_seed(1)
    samples = [torch.multinomial(weights, *args, **kwargs) for _ in range(5)]
    return [(each.tolist(), each.stride(), each.dtype) for each in samples], torch.rand(3).tolist()


@on_linux
@settings(max_examples=60)
@given(ROWS.map(lambda shape: shape[:2]), st.booleans(), st.sampled_from([1, 1e-42, 3e38]))
def test_multinomial_draws_as_stock_does(sped_up, shape, replacement, scale):
    weights = values(*shape).relu().clamp(max=1) * scale
    weights[..., -1] = scale
    with sped_up("categorical-sampling") as log:
        ours = drawn(weights, 1, replacement)
        assert log.details("applied")
    assert ours == drawn(weights, 1, replacement)


@on_linux
@pytest.mark.parametrize(
    "call",
    [
        *(
            lambda bad=bad: drawn(torch.tensor([[1, 1], [0, bad]]), 1)
            for bad in (0.0, -1.0, NAN, INF)
        ),
        lambda: drawn(torch.ones(2, 2, 2), 1),
        lambda: drawn(torch.ones(4), 2),
        lambda: drawn(torch.ones(3, 4).T, 1),
        lambda: drawn(torch.ones(4), 1, generator=torch.Generator().manual_seed(3)),
        lambda: values(3, 4).logsumexp(0).tolist(),
        lambda: values(3, 4).logsumexp(2).tolist(),
        lambda: values(3, 4).logsumexp((1, 0)).tolist(),
        lambda: values(3, 0).logsumexp(1).tolist(),
        lambda: torch._neg_view(values(3, 4).double()).logsumexp(1).tolist(),
    ],
)
def test_other_calls_and_errors_are_stocks(sped_up, call):
    def result():
        try:
            return call()
        except (RuntimeError, IndexError) as error:
            return repr(error)

    with sped_up("categorical-sampling") as log:
        ours = result()
        assert not log.entries
    assert ours == result()
