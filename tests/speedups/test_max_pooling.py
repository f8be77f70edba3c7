import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.speedups.operators import THREADS, threads, values, with_gradients

pytestmark = pytest.mark.usefixtures("overrides_apply")


def pair(low, high):
    return st.integers(low, high) | st.tuples(st.integers(low, high), st.integers(low, high))


def outcome(maps, *options):
    try:
        maxima, indices = F.max_pool2d(maps, *options, return_indices=True)
    except RuntimeError as error:
        return str(error)
    if indices.numel() and indices.max() >= maps[0, 0].numel():  # stock's backward would overrun
        return maxima.view(torch.int32).tolist(), indices.tolist()
    _, gradient = with_gradients(lambda maps: F.max_pool2d(maps, *options), maps)
    bits = [maxima.view(torch.int32), indices, gradient]
    return [
        (tensor.shape, tensor.stride(), tensor.contiguous().numpy().tobytes()) for tensor in bits
    ]


@settings(max_examples=150)
@given(
    st.tuples(st.integers(0, 9), st.integers(1, 24), st.integers(1, 20), st.integers(1, 20)),
    st.tuples(pair(1, 4), st.none() | pair(1, 3), pair(0, 1), pair(1, 2), st.booleans()),
    st.sampled_from(["plain"] * 4 + ["channels-last", "transposed"]),
    THREADS,
)
@example((32, 64, 2, 2), (2, None, 0, 1, False), "plain", 2)
@example((3, 7, 64, 64), (3, 2, 1, 1, True), "plain", 3)
def test_the_same_bits_with_ties_and_special_values(sped_up, shape, options, layout, team):
    choices = torch.tensor([0.0, -0.0, 1, 1, 2, -1, torch.inf, -torch.inf, -torch.inf, torch.nan])
    maps = choices[(values(*shape).abs() * 4).long() % 10]
    if layout != "plain":
        maps = maps.mT if layout == "transposed" else maps.to(memory_format=torch.channels_last)
    with threads(team), sped_up("max-pooling") as log:
        ours = outcome(maps, *options)
    assert ours == outcome(maps, *options)
    if layout == "plain" and shape[0] * shape[1] >= 8 * team and not isinstance(ours, str):
        assert log.details("applied")


@pytest.mark.parametrize(
    ("pool", "shape"), [(F.max_pool2d, (20, 24, 24)), (F.max_pool1d, (8, 20, 100))]
)
def test_it_applies_without_a_batch_and_in_one_dimension(sped_up, pool, shape):
    with threads(2), sped_up("max-pooling") as log:
        ours = with_gradients(lambda maps: pool(maps, 2), values(*shape))
    assert log.details("applied")
    assert all(map(torch.equal, ours, with_gradients(lambda maps: pool(maps, 2), values(*shape))))
