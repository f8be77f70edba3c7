from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.speedups.operators import values


@pytest.fixture(scope="module", autouse=True)
def masks_come_from_the_twister(overrides_apply, sped_up):
    with sped_up("dropout-masks") as log:
        torch.empty(5000).bernoulli_(0.5)
    if not log.entries:
        pytest.skip("this build of torch draws masks with MKL")
    assert log.details("applied")


def drawn(count, chance, earlier):
    generator = torch.Generator().manual_seed(count)
    torch.rand(earlier, generator=generator)  # an odd number of words puts pairs across renewals
    torch.randn(earlier % 3, dtype=torch.float64, generator=generator)  # may leave one cached
    masks = [torch.empty(count).bernoulli_(chance, generator=generator) for _ in range(2)]
    return [*masks, generator.get_state()]


@settings(max_examples=60)
@given(
    st.integers(1, 5000) | st.sampled_from([0, 7, 312 * 8]),
    st.floats(0, 1),
    st.integers(0, 1300) | st.sampled_from([0, 623, 624]),
)
def test_the_same_masks_and_state(sped_up, count, chance, earlier):
    with sped_up("dropout-masks") as log:
        ours = drawn(count, chance, earlier)
    assert log.details("applied") or not count
    assert all(map(torch.equal, ours, drawn(count, chance, earlier)))


@pytest.mark.parametrize(
    ("draw", "is_ours"),
    [
        (lambda maps: F.dropout(maps, 0.3), True),
        (lambda maps: F.dropout(maps.permute(2, 0, 3, 1)), True),
        (lambda maps: F.alpha_dropout(maps, training=True), True),
        (lambda maps: F.scaled_dot_product_attention(maps, maps, maps, dropout_p=0.2), True),
        (lambda maps: maps.permute(1, 3, 0, 2).bernoulli_(), True),
        (lambda maps: F.dropout(maps.double()), False),
        (lambda maps: maps[:, ::2].bernoulli_(0.1), False),
    ],
)
def test_each_kind_of_dropout(sped_up, draw, is_ours):
    def seeded():
        torch.manual_seed(3)
        return draw(values(6, 4, 16, 17)), torch.get_rng_state()

    with sped_up("dropout-masks") as log:
        ours = seeded()
    assert bool(log.details("applied")) == is_ours
    assert all(map(torch.equal, ours, seeded()))


def test_threads_that_draw_at_once_share_one_stream(sped_up):
    def draw(generator):
        for _ in range(200):
            torch.empty(700).bernoulli_(generator=generator)
            torch.rand(5, generator=generator)

    ours, stock = torch.Generator().manual_seed(0), torch.Generator().manual_seed(0)
    with sped_up("dropout-masks") as log, ThreadPoolExecutor(3) as pool:
        list(pool.map(draw, [ours] * 3))
    list(map(draw, [stock] * 3))
    assert log.details("applied") and torch.equal(ours.get_state(), stock.get_state())


def test_a_wrong_probability_gets_stocks_error(sped_up):
    with sped_up("dropout-masks") as log, pytest.raises(RuntimeError, match="p to be in"):
        torch.empty(3000).bernoulli_(1.5)
    assert not log.entries
