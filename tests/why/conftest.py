import pytest

from torchpace.analysis.job import Job
from torchpace.recording.reader import read_recording


@pytest.fixture
def recorded(tmp_path):
    """The newest recording in the test's folder, measured."""

    def measure():
        job = Job(read_recording(tmp_path / "torchpace-runs"))
        assert job.problems == []
        return job

    return measure
