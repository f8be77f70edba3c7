import threading

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.speedups.operators import values


@pytest.fixture(scope="module", autouse=True)
def masks_come_from_the_twister(layer_kernels, sped_up):
    with sped_up("dropout-masks") as ledger:
        torch.empty(5000).bernoulli_(0.5)
    if not ledger.entries:
        pytest.skip("this build of torch draws masks with MKL")
    assert ledger.details("applied")


def drawn(count, chance, earlier):
    generator = torch.Generator().manual_seed(count)
    torch.rand(earlier, generator=generator)  # an odd number of words puts pairs across renewals
    torch.randn(earlier % 3, dtype=torch.float64, generator=generator)  # may leave one cached
    masks = [torch.empty(count).bernoulli_(chance, generator=generator) for _ in range(2)]
    return [*masks, generator.get_state()]


@settings(max_examples=60)
@given(
    st.integers(2048, 5000) | st.sampled_from([0, 7, 312 * 8]),
    st.floats(0, 1),
    st.integers(0, 1300) | st.sampled_from([0, 623, 624]),
)
def test_the_same_masks_and_state(sped_up, count, chance, earlier):
    with sped_up("dropout-masks"):
        ours = drawn(count, chance, earlier)
    assert all(map(torch.equal, ours, drawn(count, chance, earlier)))


@pytest.mark.parametrize(
    "draw",
    [
        lambda maps: F.dropout(maps, 0.3),
        lambda maps: F.dropout(maps.permute(2, 0, 3, 1)),
        lambda maps: F.dropout(maps.double()),
        lambda maps: F.alpha_dropout(maps, training=True),
        lambda maps: F.scaled_dot_product_attention(maps, maps, maps, dropout_p=0.2),
        lambda maps: maps.permute(1, 3, 0, 2).bernoulli_(),
        lambda maps: maps[:, ::2].bernoulli_(0.1),
    ],
)
def test_each_kind_of_dropout(sped_up, draw):
    def seeded():
        torch.manual_seed(3)
        return draw(values(6, 4, 16, 17)), torch.get_rng_state()

    with sped_up("dropout-masks"):
        ours = seeded()
    assert all(map(torch.equal, ours, seeded()))


def test_another_threads_draw_is_not_repeated(sped_up, layer_kernels, monkeypatch):
    fill_mask, theirs = layer_kernels.fill_mask, []

    def interrupted(*arguments):
        theirs.append(torch.rand(3))
        fill_mask(*arguments)

    monkeypatch.setattr(layer_kernels, "fill_mask", interrupted)
    monkeypatch.setattr(threading, "active_count", lambda: 2)
    with sped_up("dropout-masks"):
        torch.manual_seed(0)
        mask = torch.empty(3000).bernoulli_()
        with pytest.raises(RuntimeError, match="p to be in"):
            mask.bernoulli_(1.5)
    torch.manual_seed(0)
    assert torch.equal(torch.rand(3), *theirs)
    assert torch.equal(torch.empty(3000).bernoulli_(), mask)
