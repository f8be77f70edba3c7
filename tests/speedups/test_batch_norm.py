import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.speedups.operators import (
    SPECIAL,
    THREADS,
    assert_as_accurate,
    threads,
    values,
    with_gradients,
)

pytestmark = pytest.mark.usefixtures("overrides_apply")
MAPS = st.sampled_from([(), (2,), (7,), (8, 8), (2, 2), (1, 3), (7, 7), (33, 20), (2, 1, 3)])


def trained(maps, affine=True, tracked=True, training=True, dtype=torch.float32):
    channels = maps.shape[1]
    running = [values(channels, seed=n).abs().to(dtype) if tracked else None for n in (3, 4)]
    scales = [values(channels, seed=n) if affine else None for n in (1, 2)]

    def normalize(maps, weight, bias):
        return F.batch_norm(maps, *running, weight, bias, training, momentum=0.3)

    return with_gradients(normalize, maps, *scales, dtype=dtype) + running[: 2 * tracked]


@pytest.fixture(scope="module")
def judge(sped_up):
    def compare(maps, **options):
        with sped_up("batch-norm") as log:
            ours = trained(maps, **options)
        exact = trained(maps, **options, dtype=torch.float64)
        assert_as_accurate(ours, trained(maps, **options), exact)
        return log.details("applied")

    return compare


@settings(max_examples=60)
@given(
    st.tuples(st.integers(2, 40), st.sampled_from([1, 3, 16, 301])),
    MAPS,
    st.sampled_from([0, 1000]),
    st.fixed_dictionaries({"affine": st.booleans(), "tracked": st.booleans()}),
    SPECIAL,
    THREADS,
)
@example((64, 301), (2, 2), 0, {}, None, 3)
def test_training(judge, counts, sizes, offset, options, special, team):
    with threads(min(team, counts[1])):
        assert judge(values(*counts, *sizes, special=special) + offset, **options)


def test_constant_channels_and_an_outlier_in_first_place(judge):
    maps = values(32, 3, 16, 16)
    maps[:, 0], maps[0, 1, 0, 0], maps[0, 2, 0, 0] = 0.1, 1e4, torch.inf
    with threads(1):
        assert judge(maps)
        assert judge(maps[:, 1:2].contiguous())


def test_all_else_is_stock(judge):
    maps = values(8, 4, 2, 3)
    assert not judge(maps, training=False)
    for other in (maps.to(memory_format=torch.channels_last), maps.mT, maps[:0]):
        assert not judge(other)
