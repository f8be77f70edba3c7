import os

import pytest
import torch

from torchpace.boot.patching import Order, Patcher
from torchpace.machine.threads import fix_threads, thread_count


@pytest.fixture
def patcher(monkeypatch):
    monkeypatch.setattr(os, "environ", {"OPENBLAS_NUM_THREADS": "2"})
    before, patcher = torch.get_num_threads(), Patcher(Order.PLAN, pytest.fail)
    torch.set_num_threads(4)
    with patcher.undo:
        yield patcher
    torch.set_num_threads(before)


def test_a_limit_lowers_only_what_nobody_chose(patcher):
    threads = thread_count(patcher)
    assert [threads.limit(count) for count in (5, 3, 2)] == [False, True, True]
    torch.set_num_threads(3)
    assert not threads.limit(1) and torch.get_num_threads() == 3


def test_a_plan_overrides_the_script_and_the_limit(patcher):
    fix_threads(3, patcher)
    torch.set_num_threads(2)
    assert not thread_count(patcher).limit(1) and torch.get_num_threads() == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="a spawned worker would not have the plan")
def test_a_plan_spares_loader_workers(patcher):
    fix_threads(3, patcher)
    loader = torch.utils.data.DataLoader(
        [0],
        collate_fn=lambda _: torch.get_num_threads(),
        num_workers=1,
        multiprocessing_context="fork",
    )
    assert list(loader) == [1]
