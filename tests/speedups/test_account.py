"""An override stays only while it pays."""

import threading
import warnings

import pytest
import torch

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.log import SpeedupLog
from torchpace.speedups.operators.account import CALL_US, FIRST_REST_STEPS, MOST_CREDIT_US, Account

AFFORDED_CALLS = MOST_CREDIT_US // CALL_US + 1
pytestmark = pytest.mark.skipif(not hasattr(torch.library, "get_kernel"), reason="needs torch 2.9")


class Script:
    """Calls an operator whose override promises a saving for large inputs."""

    def __init__(self, speedup):
        self.seen, self.log = 0, speedup.log
        self._optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
        Account(speedup, "hardswish", self._fast).open()

    def _fast(self, values):
        self.seen += 1
        Account.credit(1000 * (len(values) > 1))
        raise Unsupported

    def calls(self, count, size=1):
        """How many of them met the override."""
        before = self.seen
        for _ in range(count):
            assert torch.nn.functional.hardswish(torch.full((size,), 5.0))[0] == 5
        return self.seen - before

    def steps(self, count):
        for _ in range(count):
            self._optimizer.step()


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setattr(Account, "_callers", set())
    monkeypatch.setattr("torchpace.speedups.operators.account._MODEL_SIZES", set())
    speedup = Speedup("trial", SpeedupLog())
    with speedup.undo:
        yield Script(speedup)


def test_one_that_only_costs_returns_ever_more_rarely(script):
    for rest in (FIRST_REST_STEPS, 8 * FIRST_REST_STEPS):
        assert script.calls(1000) == AFFORDED_CALLS
        script.steps(rest - 1)
        assert script.calls(1) == 0
        script.steps(1)
    assert script.log.details("fell back") == ["calls too small to gain"]


@pytest.mark.parametrize(("weights", "seen"), [(1, 0), (2, 1)])
def test_a_model_of_another_size_gives_it_a_new_chance(script, weights, seen):
    script.steps(1)
    script.calls(1000)
    torch.optim.SGD([torch.zeros(weights, requires_grad=True)], lr=1).step()
    assert script.calls(1) == seen


def test_tiny_calls_between_epochs_run_on_stock_and_training_keeps_its_gain(script):
    for _ in range(3):
        assert script.calls(1000, size=2) == 1000
        assert script.calls(1000) == AFFORDED_CALLS
        script.steps(1)
    assert not script.log.details("fell back")


def test_the_table_of_kernels_stays_once_a_second_thread_has_called(script):
    other = threading.Thread(target=script.calls, args=(1,))
    other.start()
    other.join()
    assert script.calls(1000) == 1000


def test_returning_neither_warns_nor_repeats_the_scripts_warnings(script):
    script.steps(1)  # its first imports change the filters
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("default")
        for _ in range(2):
            warnings.warn("once", stacklevel=1)
            script.calls(1000)
            script.steps(FIRST_REST_STEPS)
    assert [str(each.message) for each in shown] == ["once"]
