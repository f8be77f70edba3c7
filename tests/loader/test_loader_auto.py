"""How `workers="auto"` chooses."""

import os
import random

import numpy as np
import pytest
import torch
from torch.utils import data

import torchpace
from tests.loader import toys
from torchpace.data.loader import iterate
from torchpace.data.loading.autoscaler import WorkerAutoscaler


@pytest.mark.parametrize(
    ("cores", "wall_s", "cpu_s", "step_s", "idle", "start_s", "fit", "count"),
    [
        (8, 1e-4, 1e-4, 0.0, 8, 0.02, 99, 2),  # receiving a batch costs more than making it
        (8, 0.05, 0.05, 0.0, 8, 0.02, 99, 8),
        (8, 0.05, 0.05, 0.0, 8, 0.02, 5, 5),  # memory is short
        (8, 0.05, 0.05, 0.0, 8, 20.0, 99, 2),  # the epoch would end before they had started
        (8, 0.05, 0.05, 0.04, 8, 0.02, 99, 2),  # the step hides it
        (1, 0.05, 0.05, 0.01, 0, 0.02, 99, 1),
        (2, 0.05, 0.005, 0.0, 2, 0.02, 99, 20),  # it waits on a disk
        (2, 0.05, 0.005, 0.0, 0, 0.02, 99, 2),  # it waits for a core
    ],
)
def test_the_count_follows_the_cost(cores, wall_s, cpu_s, step_s, idle, start_s, fit, count):
    autoscaler = WorkerAutoscaler(cores)
    autoscaler.idle_cores = lambda: idle
    autoscaler.note_start(start_s)
    for _ in range(10):
        autoscaler.note_batch(wall_s, cpu_s)
        autoscaler.note_step(step_s)
    assert autoscaler.grow(1000, lambda: fit) == (count > 2)
    assert autoscaler.count == count


@pytest.mark.parametrize("persistent", [False, True])
def test_batches_and_draws_are_the_same_when_more_workers_take_over(
    persistent, monkeypatch, assert_identical
):
    def two_epochs(most):
        def grow(autoscaler, batches_left, most_that_fit):
            assert most_that_fit() >= autoscaler.count
            before, autoscaler.count = autoscaler.count, most
            return most > before

        monkeypatch.setattr(WorkerAutoscaler, "grow", grow)
        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        dataset = toys.Calls(lambda index: (index, toys.global_draws(index), os.getpid()), 40)
        loader = torchpace.DataLoader(
            dataset, 4, shuffle=True, workers="auto", persistent_workers=persistent
        )
        indices, draws, pids = map(torch.cat, zip(*loader, *loader))
        return (indices, draws, toys.global_draws(0)), len(pids[:40].unique()), loader.plan

    monkeypatch.setattr("torchpace.data.loader.cores_for_loading", lambda: 1)
    monkeypatch.setattr("torchpace.data.loading.autoscaling._REVIEW_EVERY_S", 0)
    (steady, *one), (grown, *more) = two_epochs(1), two_epochs(3)
    assert (one, more) == ([1, "1 process"], [4, "3 processes"])
    assert_identical(grown, steady)
    assert len(steady[1].unique()) == steady[1].numel()


def test_each_epoch_sees_the_dataset_as_it_is():
    dataset = toys.Calls(int, 4)
    loader = torchpace.DataLoader(dataset, None, workers="auto")
    assert list(loader) == [0, 1, 2, 3] and "process" in loader.plan
    dataset.function = str
    assert list(loader) == list("0123")


def test_rows_in_memory_get_no_workers_unless_a_count_is_given():
    for dataset in (data.TensorDataset(torch.arange(4)), list(range(4))):
        assert torchpace.DataLoader(dataset, workers="auto").plan == "no workers"
        assert torchpace.DataLoader(dataset, workers="auto", num_workers=1).plan == "1 process"


def test_one_of_torchs_loaders_is_iterated_and_left_as_it_was():
    loader = data.DataLoader(toys.Calls(toys.pid, 4), 2)
    before = dict(vars(loader))
    pids = torch.cat(list(iterate(loader))).tolist()
    assert len(pids) == 4 and os.getpid() not in pids
    assert vars(loader) == before
