import functools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tests.speedups.operators import SPECIAL, THREADS, threads, values

pytestmark = pytest.mark.usefixtures("overrides_apply")
ACTIVATIONS = [F.gelu, functools.partial(F.gelu, approximate="tanh"), F.silu]


@pytest.mark.parametrize(
    ("function", "ulps"), [(torch.exp, 1.2), (torch.log, 1), (torch.tanh, 1.2), (torch.sqrt, 0.5)]
)
def test_elementary_functions_over_all_of_float32(sped_up, function, ulps):
    x = torch.arange(-(2**31), 2**31, 4099).int().view(torch.float32)
    x = torch.cat([x, torch.tensor([0.0, -0.0, 1, torch.inf, -torch.inf, 88.7228, 88.7229])])
    with sped_up("elementwise") as log:
        ours = function(x)
    assert log.details("applied")
    exact = function(x.double())
    rounded = exact.float()
    finite = rounded.isfinite()
    torch.testing.assert_close(ours[~finite], rounded[~finite], equal_nan=True)
    assert torch.equal(ours[finite].signbit(), rounded[finite].signbit())
    ulp = torch.nextafter(rounded.abs(), torch.tensor(torch.inf)) - rounded.abs()
    assert ((ours - exact).abs() / ulp)[finite].max() <= ulps


@pytest.mark.parametrize("function", ACTIVATIONS)
@given(st.integers(1, 300), st.integers(1, 150), st.sampled_from([1e-3, 1, 30]), SPECIAL, THREADS)
def test_activations(is_taken, function, rows, columns, scale, special, team):
    x = values(rows, columns, special=special) * scale
    with threads(team):
        assert is_taken("elementwise", function, x)
        assert is_taken("elementwise", function, x.T)


def test_tensors_with_gaps_are_stock(is_taken):
    assert not is_taken("elementwise", F.silu, values(9, 20)[:, ::2])


@given(st.integers(1, 5000), st.sampled_from(["mean", "sum"]), st.sampled_from([1, 40]))
def test_binary_cross_entropy(is_taken, count, reduction, scale):
    targets = values(count, seed=1).clamp(0, 1)

    def loss(chances):
        return F.binary_cross_entropy(chances, targets.to(chances.dtype), reduction=reduction)

    assert is_taken("elementwise", loss, (values(count) * scale).sigmoid())


@pytest.mark.parametrize("wrong", [1.5, -1e-9, torch.nan])
def test_a_chance_out_of_range_gets_stocks_error(sped_up, wrong):
    given, half = torch.tensor([0.5, wrong]), torch.full([2], 0.5)
    for pair in ((given, half), (half, given)):
        with sped_up("elementwise"), pytest.raises(RuntimeError, match="between 0 and 1"):
            F.binary_cross_entropy(*pair)
