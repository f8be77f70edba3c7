import random

from hypothesis import given
from hypothesis import strategies as st

from torchpace.data.loading.seeding import Seeder


@given(st.integers(0, 700), st.integers(0, 2**63 - 1))
def test_a_batch_draws_from_its_seed_and_leaves_pythons_generator_as_it_was(draws, seed):
    for _ in range(draws):  # an odd count leaves a spare normal
        random.gauss(0, 1)
    before = random.getstate()
    assert Seeder([]).call(seed, random.gauss, 0, 1) == random.Random(seed).gauss(0, 1)
    assert random.getstate() == before
