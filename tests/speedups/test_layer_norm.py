import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.speedups.operators import SPECIAL, THREADS, threads, values

SHAPE = st.tuples(st.integers(3, 70)) | st.sampled_from([(768,), (3000,), (5, 7)])


@settings(max_examples=60)
@given(
    st.sampled_from([(), (1,), (7, 3), (400,)]),
    SHAPE,
    st.sampled_from([0, 1, 2]),
    st.sampled_from([0, 100]),
    SPECIAL,
    THREADS,
)
def test_any_shape(is_taken, leading, shape, parameters, offset, special, team):
    x = values(*leading, *shape, special=special) + offset
    affine = [values(*shape, seed=1 + n) if n < parameters else None for n in range(2)]
    with threads(team):
        assert is_taken("layer-norm", lambda x, *rest: F.layer_norm(x, shape, *rest), x, *affine)


def test_other_layouts_are_stock(is_taken):
    assert not is_taken("layer-norm", lambda x: F.layer_norm(x, [9]), values(9, 20).T)
