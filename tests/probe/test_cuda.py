import pytest
import torch

import torchpace
from torchpace.analysis.job import Job
from torchpace.recording import tallies
from torchpace.recording.reader import read_recording


def train(device, out):
    torch.compiler.reset()  # once another test has compiled, module calls would go unwatched
    model = torch.nn.Linear(64, 64, device=device)
    with torchpace.watch(out):
        for _ in range(100):
            model(torch.ones(8, 64, device=device)).sum().backward()
    job = Job(read_recording(out))
    assert job.problems == []
    return job


@pytest.mark.cuda
def test_device_time_is_measured_without_synchronising(tmp_path):
    torch.cuda.set_sync_debug_mode("error")
    try:
        job = train("cuda", tmp_path)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert job.gpu.total_bytes > 0
    assert job.tally(tallies.GPU_IN_STEP).total > 0


def test_events_are_read_only_once_they_are_done(tmp_path, monkeypatch):
    class Event:
        def __init__(self, enable_timing):
            self.is_done = False

        def record(self):
            pass

        def query(self):
            was_done, self.is_done = self.is_done, True
            return was_done

        def elapsed_time(self, later):
            assert self.is_done and later.is_done
            return 2.0

    properties = type("Properties", (), {"name": "Mock", "major": 8, "total_memory": 1000})
    for name, stand_in in {
        "Event": Event,
        "is_initialized": lambda: True,
        "current_device": lambda: 0,
        "memory_reserved": lambda device: 1,
        "is_current_stream_capturing": lambda: False,
        "get_device_properties": lambda device: properties,
        "memory_stats_as_nested_dict": lambda device: {"reserved_bytes": {"all": {"peak": 990}}},
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    job = train("cpu", tmp_path)
    assert (job.gpu.name, job.gpu_utilization) == ("Mock", 0.5)
    assert job.tally(tallies.GPU_MEMORY).mean == 990
