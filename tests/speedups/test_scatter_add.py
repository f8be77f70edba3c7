import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tests.speedups.operators import THREADS, threads, values, with_gradients

pytestmark = pytest.mark.usefixtures("overrides_apply")


def embedding_gradient(table, index, _):
    return with_gradients(lambda weight: F.embedding(index, weight, padding_idx=0), table)[1]


def index_add(table, index, rows):
    return table.index_add(0, index, rows)


def scatter_add(table, index, rows):
    return table.clone().scatter_add_(0, index[:, None].expand_as(rows), rows)


@pytest.mark.parametrize("add", [embedding_gradient, index_add, scatter_add])
@given(st.integers(1, 50), st.integers(1, 2000), st.integers(1, 70), THREADS)
def test_the_same_bits(sped_up, add, table_rows, count, length, team):
    index = torch.randint(table_rows, [count], generator=torch.Generator().manual_seed(count))
    arguments = values(table_rows, length), index, values(count, length, seed=1)
    with threads(team):
        with sped_up("scatter-add") as log:
            ours = add(*arguments)
        assert log.details("applied") and torch.equal(ours, add(*arguments))


@pytest.mark.parametrize("add", [index_add, scatter_add])
@pytest.mark.parametrize("wrong", [-1, 5])
def test_an_index_out_of_range_gets_stocks_error(sped_up, add, wrong):
    arguments = values(5, 8), torch.tensor([1, wrong]), values(2, 8)
    with pytest.raises((IndexError, RuntimeError)) as stock:
        add(*arguments)
    with sped_up("scatter-add") as log, pytest.raises(stock.type) as ours:
        add(*arguments)
    assert not log.entries and str(ours.value) == str(stock.value)
