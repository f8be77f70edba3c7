"""Every script sees from our loader what it sees from torch's, and leaves the same generators."""

import functools
import random
import sys

import numpy as np
import pytest
import torch

import torchpace
from tests.loader import toys
from tests.loader.scripts_with_state import SCRIPTS

FORKED = {"num_workers": 2, "multiprocessing_context": "fork"}
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="the scripts use closures")


def outcome(script, kind, options):
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    return script(functools.partial(kind, **options)), toys.global_draws(0)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    "options", [{}, pytest.param(FORKED, marks=needs_fork)], ids=["no workers", "2 workers"]
)
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.__name__)
def test_our_loader(script, options, assert_identical, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stock = outcome(script, torch.utils.data.DataLoader, options)
    assert_identical(outcome(script, torchpace.DataLoader, options), stock)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.__name__)
def test_torchs_loader_under_run(script, sped_up, assert_identical, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torchpace.speedups.fetching._FEWEST_ROWS", 1)
    monkeypatch.setattr("torchpace.speedups.collation._FEWEST_SAMPLES", 1)
    stock = outcome(script, torch.utils.data.DataLoader, {})
    with sped_up("fetching", "collation"):
        assert_identical(outcome(script, torch.utils.data.DataLoader, {}), stock)
