"""`why` and `run --exact` keep the bits, and `run` the mathematics, in scripts of many styles."""

import os
import sys
from pathlib import Path

import pytest
import torch

SCRIPTS = Path(__file__).with_name("scripts.py")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the scripts run in forks")
def test_results_are_those_of_plain_python(python, torchpace_cli, tmp_path):
    python(SCRIPTS, "stock.pt")
    stock = torch.load(tmp_path / "stock.pt")
    assert len(stock) >= 20
    for verb, tolerance in ((["why"], 0), (["run", "--exact"], 0), (["run"], 2e-4)):
        said = torchpace_cli(*verb, SCRIPTS, "ours.pt").stderr
        assert "turned off" not in said and "turned itself off" not in said, said
        ours = torch.load(tmp_path / "ours.pt")
        torch.testing.assert_close(ours, stock, rtol=tolerance, atol=tolerance)
    assert "applied    compiled-rnn" in said
    assert "applied    max-pooling" in said or sys.platform != "linux"


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("verb", "tolerance"),
    [(["why"], 0), (["why", "--trace"], 0), (["run", "--exact"], 0), (["run"], 1e-3)],
    ids=str,
)
def test_results_on_a_gpu(python, torchpace_cli, tmp_path, verb, tolerance):
    scripts = SCRIPTS.with_name("on_a_gpu.py")
    python(scripts, "stock.pt")
    said = torchpace_cli(*verb, scripts, "ours.pt").stderr
    assert "turned off" not in said and "turned itself off" not in said, said
    ours, stock = (torch.load(tmp_path / name) for name in ("ours.pt", "stock.pt"))
    torch.testing.assert_close(ours, stock, rtol=tolerance, atol=tolerance)
    assert ("applied    fused-optimizers" in said) == (verb == ["run"])
