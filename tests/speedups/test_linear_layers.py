import contextlib

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.func import functional_call

from tests.speedups.operators import SPECIAL, assert_as_accurate, values, with_gradients
from torchpace.speedups import linear_layers
from torchpace.speedups.operators import products

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(scope="module")
def on_amd(sped_up):
    @contextlib.contextmanager
    def installed(cpu="zen", fewest=1):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(linear_layers, "amd_cpu", lambda: cpu)
            patch.setattr(linear_layers, "FEWEST_WEIGHTS", {"zen": fewest, "zen5": fewest})
            with sped_up("linear-layers") as ledger:
                yield ledger

    return installed


def results(inputs, outputs, biased, dtype=torch.float32):
    layer = nn.Linear(inputs.shape[-1], outputs, biased)

    def forward(inputs, weight, bias):
        return functional_call(layer, {"weight": weight, "bias": bias}, inputs).relu_()

    tensors = inputs, values(*layer.weight.shape, seed=1), values(outputs) if biased else None
    return with_gradients(forward, *tensors, dtype=dtype)


@settings(max_examples=50)
@given(
    st.sampled_from([(), (0,), (2,), (4,), (2, 4), (9,), (3, 2, 5), (128,), (129,)]),
    st.tuples(st.integers(1, 70), st.integers(1, 70)),
    st.booleans(),
    st.booleans(),
    SPECIAL,
)
def test_small_batches(on_amd, rows, widths, biased, strided, special):
    inputs = values(*rows, 2, widths[0], special=special)[..., 0, :]
    case = (inputs if strided else inputs.contiguous(), widths[1], biased)
    with on_amd() as ledger:
        ours = results(*case)
    assert bool(ledger.details("applied")) == (2 <= inputs.numel() // widths[0] <= 128)
    assert_as_accurate(ours, results(*case), results(*case, torch.float64))


def test_large_products_on_zen5(on_amd):
    case = (values(4, 256, 300), 260, True)
    with on_amd("zen5") as ledger:
        ours = results(*case)
    assert ledger.details("applied")
    assert_as_accurate(ours, results(*case), results(*case, torch.float64))


@pytest.mark.parametrize("cpu", [None, "zen5"])
def test_a_product_of_strided_matrices(monkeypatch, cpu):
    monkeypatch.setattr(products, "amd_cpu", lambda: cpu)
    left, right = values(300, 1000).T, values(256, 600, seed=1)[:, ::2]
    exact = left.double() @ right.double().T
    assert_as_accurate([products.product(left, right)], [left @ right.T], [exact])


def test_small_models_are_left_alone(on_amd):
    stock = nn.Linear.forward
    with on_amd(fewest=100):
        nn.Linear(9, 9)
        assert nn.Linear.forward is stock
        nn.Linear(10, 10)
        assert nn.Linear.forward is not stock


def test_a_parametrization_runs_once_a_call(on_amd):
    calls = []

    class Counted(nn.Module):
        def forward(self, weight):
            calls.append(1)
            return weight.T.contiguous().T

    with on_amd():
        layer = nn.utils.parametrize.register_parametrization(nn.Linear(6, 6), "weight", Counted())
        calls.clear()
        layer(values(4, 6))
        assert len(calls) == 1
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            layer(values(4, 5))
