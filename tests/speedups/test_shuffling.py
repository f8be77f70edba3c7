import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import RandomSampler


@settings(max_examples=40)
@given(
    size=st.integers(8192, 20_000),
    wanted=st.sampled_from([None, 1, 9000, 45_000]),
    read=st.sampled_from([0, 1, 100, 5000, None]),
    has_generator=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_the_order_and_the_generators_are_torchs(sped_up, size, wanted, read, has_generator, seed):
    def outcome():
        torch.manual_seed(seed)
        own = torch.Generator().manual_seed(seed)
        sampler = RandomSampler(range(size), False, wanted, own if has_generator else None)
        indices, between = iter(sampler), torch.rand(1).item()
        order = list(itertools.islice(indices, read))
        return order, between, torch.rand(1).item(), torch.rand(1, generator=own).item()

    stock = outcome()
    with sped_up("shuffling") as log:
        assert outcome() == stock
    assert bool(log.details("applied")) == (read != 0)


def test_a_dataset_that_grows_during_the_epoch(sped_up):
    def order():
        torch.manual_seed(0)
        items = [0] * 9000
        indices = iter(RandomSampler(items))
        first = next(indices)
        items += [0] * 5
        return [first, *indices]

    stock = order()
    with sped_up("shuffling") as log:
        assert order() == stock and len(stock) == 9005
    assert log.details("applied")


@pytest.mark.parametrize(("size", "replacement"), [(100, False), (9000, True)])
def test_other_samplers_are_left_to_torch(sped_up, size, replacement):
    with sped_up("shuffling") as log:
        assert len(list(RandomSampler(range(size), replacement))) == size
    assert not log.details("applied")
