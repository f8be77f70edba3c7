import pytest

from torchpace.probe.sampler import Sampler
from torchpace.probe.stacks import CallTree
from torchpace.probe.timeline import Timeline
from torchpace.recording.schema import OPTIMIZER


@pytest.mark.parametrize(
    ("seen", "interval_us"),
    [
        ({}, 5),
        ({"_polls": 3}, 15),
        ({"_polls": 100}, 30),
        ({"_long_holds_s": 0.5}, 60),
        ({"_shared_s": 0.5}, 2000),
    ],
)
def test_the_switch_interval_is_as_sharp_as_the_machine_and_the_script_allow(seen, interval_us):
    timeline = Timeline(knows_interpreter=True)
    timeline.mark(OPTIMIZER)
    sampler = Sampler(timeline, CallTree())
    vars(sampler).update(seen)
    assert sampler._switch_interval_s(elapsed_s=1) == pytest.approx(interval_us / 1e6)
