"""Datasets whose `__getitem__` only looks rows up are read whole; look-alikes are not."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, Subset

import torchpace
from torchpace.data.fetching.lookup import columns_looked_up, only_looks_up

ROWS = 40
COLUMNS = [
    torch.arange(ROWS),
    torch.arange(ROWS * 6.0).view(6, ROWS).T,
    torch.arange(ROWS * 12.0).view(ROWS, 2, 2, 3).permute(0, 3, 1, 2),
    np.arange(ROWS, dtype=np.int32),
    np.arange(ROWS) / 3,
    np.arange(ROWS) % 2 == 0,
    np.asfortranarray(np.arange(ROWS * 3, dtype=np.float32).reshape(ROWS, 3)),
    np.arange(ROWS * 12, dtype=np.uint8).reshape(ROWS, 2, 2, 3),
    list(range(ROWS)),
    [0, 0.5] * (ROWS // 2),
    [f"row {number}" for number in range(ROWS)],
    list(torch.eye(ROWS)),
]
x = list(range(ROWS))


class Table:
    def __init__(self, x=COLUMNS[1], y=COLUMNS[0], transform=None):
        self.x, self.y, self.transform = x, y, transform

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        row = self.x[index]
        if self.transform is not None:
            row = self.transform(row)
        return row, self.y[index]


def fills_a_cache(self, index):
    row = self.x[index]
    if row is None:
        row = self.x[index] = torch.rand(1)
    return row, self.y[index]


def catches(self, index):
    try:
        return torch.rand(1), self.y[index]
    except:  # noqa: E722
        return self.x[index], self.y[index]


def sets_a_global(self, index):
    global last
    last = index
    return self.x[index], self.y[index]


def counts(self, index):
    self.last = index
    return self.x[index], self.y[index]


@pytest.mark.parametrize(
    "getter",
    [
        fills_a_cache,
        catches,
        counts,
        sets_a_global,
        lambda self, index: (x[index], self.y[index]),
        lambda self, index: (self.x[index + 1], self.y[index]),
        lambda self, index: (self.x[0], self.y[index]),
        lambda self, index: (self.x[index].normal_(), self.y[index]),
        lambda self, index: (self.x[index], self.y[index]) if index != 3 else None,
        lambda self, index: (self.x[index], self.y[index]) if index not in {3} else None,
        lambda self, index: (self.x[index] or self.y[index],),
        lambda self, index: (*self.x[index],),
        lambda self, index, draw=torch.rand: (self.x[index], draw(1)),
    ],
)
def test_code_that_does_more_is_no_lookup(getter):
    dataset = type("Other", (Table,), {"__getitem__": getter})()
    assert not only_looks_up(dataset)
    assert vars(dataset).keys() == {"x", "y", "transform"}


def test_what_the_attributes_hold_decides():
    assert [id(column) for column in columns_looked_up(Table())] == [id(COLUMNS[1]), id(COLUMNS[0])]
    assert not only_looks_up(Table(transform=torch.neg))
    assert not only_looks_up(Table(x=Table()))
    shadowed = Table()
    shadowed.__class__ = type("Shadowed", (Table,), {"x": property(lambda _: torch.rand(ROWS))})
    assert not only_looks_up(shadowed)


@given(st.sampled_from(COLUMNS), st.sampled_from(COLUMNS), st.sampled_from([1, 16, 64]))
def test_batches_are_torchs(sped_up, assert_identical, x, y, batch_size):
    dataset = Subset(Table(x, y), range(ROWS - 1, 0, -1))
    stock = list(DataLoader(dataset, batch_size))
    with sped_up("fetching"):
        assert_identical(list(DataLoader(dataset, batch_size)), stock)
    assert_identical(list(torchpace.DataLoader(dataset, batch_size)), stock)


def test_run_reads_a_table_whole(sped_up):
    with sped_up("fetching") as ledger:
        list(DataLoader(Table(COLUMNS[6], COLUMNS[8]), 20))
    assert ledger.details("applied")


def test_a_lookup_starts_no_worker_until_a_transform_is_set():
    loader = torchpace.DataLoader(Table(COLUMNS[-1]), 4, workers="auto")
    next(iter(loader))
    assert loader.plan == "no workers"
    loader.dataset.transform = lambda row: row.add_(1)
    assert next(iter(loader))[0].sum() == 4 * (ROWS + 1)
    assert torch.stack(COLUMNS[-1]).equal(torch.eye(ROWS))
