import platform

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.speedups.operators import SPECIAL, THREADS, assert_as_accurate, threads, values
from torchpace.speedups.engine import overrides
from torchpace.speedups.engine.fallback import Unsupported

pytestmark = pytest.mark.usefixtures("overrides_apply")
SIZE = st.integers(2, 70) | st.sampled_from([96, 97, 256, 257, 300, 520])
LAYOUT = st.sampled_from(["plain", "transposed", "within a wider one"])


def matrices(*shape, layout, **options):
    if layout == "transposed":
        return values(*shape[:-2], shape[-1], shape[-2], **options).mT
    return values(*shape[:-1], shape[-1] + 5 * (layout != "plain"), **options)[..., : shape[-1]]


@settings(max_examples=120)
@given(
    st.tuples(SIZE, SIZE | st.just(1), SIZE),
    st.tuples(LAYOUT, LAYOUT, LAYOUT),
    st.sampled_from([(1, 0), (1, 1), (-0.5, 2)]),
    SPECIAL,
    THREADS,
)
@example((130, 700, 1100), ("transposed", "transposed", "plain"), (1, 1), None, 3)
@example((1100, 700, 130), ("transposed", "plain", "plain"), (1, 0), None, 8)
def test_any_product(sped_up, sizes, layouts, factors, special, team):
    rows, depth, columns = sizes
    left = matrices(rows, depth, layout=layouts[0], special=special)
    right = matrices(depth, columns, layout=layouts[1], seed=1)

    def product(dtype):
        out = matrices(rows, columns, layout=layouts[2], seed=2)
        if not factors[1]:
            out.fill_(torch.nan)  # which must not be read
        out = out.to(dtype)
        return out.addmm_(left.to(dtype), right.to(dtype), alpha=factors[0], beta=factors[1])

    with threads(team), sped_up("linear-layers") as log:
        ours, doubles = product(torch.float32), product(torch.float64)
    assert log.details("applied") or (depth < 16 and rows * columns > 2**17)
    exact = product(torch.float64)
    assert_as_accurate([ours], [product(torch.float32)], [exact])
    torch.testing.assert_close(doubles, exact, rtol=0, atol=1e-12, equal_nan=True)


@given(st.integers(2, 9), st.tuples(*[st.integers(8, 130)] * 3), st.tuples(LAYOUT, LAYOUT), THREADS)
@example(5, (130, 130, 130), ("plain", "transposed"), 3)
def test_batches_of_products(is_taken, count, sizes, layouts, team):
    left = matrices(count, *sizes[:2], layout=layouts[0])
    right = matrices(count, *sizes[1:], layout=layouts[1], seed=1)
    with threads(team):
        assert is_taken("linear-layers", torch.bmm, left, right)


def test_vectors_and_other_types_are_stock(sped_up):
    with sped_up("linear-layers") as log:
        values(1, 50) @ values(50, 50), values(50, 50).cfloat() @ values(50, 50).cfloat()
    assert not log.entries


def test_the_graph_is_stock(sped_up):
    def seen():
        layer, shapes = nn.Linear(1200, 1000), []
        out = layer(values(16, 1200).requires_grad_())
        out.grad_fn.register_hook(lambda inward, _: shapes.extend(g.shape for g in inward))
        name = out.grad_fn.name()
        layer(values(2, 8, 1200)).relu_()
        out.sum().backward()
        return name, shapes

    with sped_up("linear-layers") as log:
        ours = seen()
    assert log.details("applied") and ours == seen()


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_recomputation_has_the_bits_of_its_forward_pass(sped_up, reentrant):
    weight, results = values(1100, 1000).requires_grad_(), []

    def layer(x):
        results.append(F.linear(x, weight))
        return results[-1].sin()

    with sped_up("linear-layers") as log:
        checkpoint(
            layer, values(9, 1000).requires_grad_(), use_reentrant=reentrant
        ).sum().backward()
    assert log.details("applied") and torch.equal(*results)


@pytest.mark.parametrize(
    ("owner", "name", "answer"),
    [
        (overrides, "is_amd_cpu", False),
        (platform, "machine", "aarch64"),
        (torch.backends.cpu, "get_cpu_capability", "DEFAULT"),
    ],
)
def test_other_cpus_are_left_to_stock_in_silence(sped_up, monkeypatch, owner, name, answer):
    monkeypatch.setattr(owner, name, lambda: answer)
    with pytest.raises(Unsupported, match="^$"), sped_up("linear-layers"):
        pass
