import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.view import building

PUBLIC_TRACES = Path(__file__).parents[3] / "shared" / "traces"


def _require(is_present, reason):
    if not is_present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.fixture(scope="session")
def require():
    """Skips for want of something, except in CI, which must have it."""
    return _require


@pytest.fixture(scope="session")
def public_traces():
    _require(PUBLIC_TRACES.is_dir(), "the public traces are not in ../shared/traces")
    return PUBLIC_TRACES


@pytest.fixture
def measured(tmp_path):
    def measure(events, name="trace.json", **metadata):
        return building.measure(building.write(tmp_path / name, events, **metadata))

    return measure


TRAINING_SCRIPT = """
import hashlib, sys, time
import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Dropout(), torch.nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def train(steps):
    for batch in torch.utils.data.DataLoader(torch.randn(steps * 8, 16), batch_size=8):
        time.sleep(0.03 if 0 <b and b> 0 else 0)
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()


b = 1
if "--own-profiler" in sys.argv:
    train(6)
    with torch.profiler.profile() as profiler:
        train(8)
    print(sum(event.name == "Optimizer.step#SGD.step" for event in profiler.events()))
    train(26)
else:
    train(6), train(8), train(26)
print(hashlib.sha256(model[0].weight.detach().numpy().tobytes()).hexdigest())
"""


@pytest.fixture(scope="session")
def why_with_trace(tmp_path_factory):
    """Gives the folder of the recording, and the finished process."""

    @functools.cache
    def run(*arguments):
        folder = tmp_path_factory.mktemp("why")
        (folder / "train.py").write_text(TRAINING_SCRIPT)
        command = [sys.executable, "-m", "torchpace", "why", "--trace", "train.py", *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=240)
        assert done.returncode == 0, done.stderr
        return next((folder / "torchpace-runs").glob("*train*")), done

    return run
