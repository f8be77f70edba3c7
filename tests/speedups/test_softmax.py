import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.speedups.operators import SPECIAL, THREADS, threads, values

LENGTH = st.integers(1, 70) | st.sampled_from([256, 1001, 30_000])


@pytest.mark.parametrize("function", [torch.softmax, torch.log_softmax])
@given(st.integers(1, 20), LENGTH, st.sampled_from([0.1, 3, 100]), SPECIAL, THREADS)
def test_over_the_last_axis(is_taken, function, rows, length, scale, special, team):
    x = values(2, rows, length, special=special) * scale
    with threads(team):
        assert is_taken("softmax", lambda x: function(x, -1), x)


def test_other_axes_are_stock(is_taken):
    assert not is_taken("softmax", lambda x: x.softmax(0), values(9, 20))
