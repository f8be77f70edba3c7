import msgspec
import pytest

from tests.tune.simulation import SURVEY
from torchpace.tune.plan import Plan
from torchpace.tune.suggestions import larger_batch, suggest
from torchpace.tune.throughput import Throughput
from torchpace.tune.trial.records import TrialMetadata

LOADER = {"dataset": "Photos", "batch_size": 32, "epoch_steps": 100, "threads": 8}


def suggested(data_share=0.0, **metadata):
    throughput = Throughput(
        0.001, 0.1, data_share=data_share, metadata=TrialMetadata(**LOADER | metadata)
    )
    changes = suggest(SURVEY, throughput, {})
    for change in changes:  # whatever is suggested can be written as a plan
        plan = msgspec.convert({"format": 1, change.name: change.setting}, Plan)
        assert plan.changes == {change.name: change.setting}
    return changes


def test_the_largest_cause_comes_first_and_compiling_last():
    assert suggested(threads=64)[0].setting == {"count": 8}
    waiting = [change.name for change in suggested(0.7)]
    assert waiting[:3] == ["sample-cache", "batched-loader", "workers"] and waiting[-1] == "compile"


@pytest.mark.parametrize(
    ("metadata", "absent"),
    [
        ({"data_share": 0.7, "is_stream": True}, "workers"),
        ({"data_share": 0.7, "has_random_samples": True}, "sample-cache"),
        ({"device": "cuda", "is_mixed_precision": True}, "precision"),
        ({"epoch_steps": 10}, "batch-size"),
        ({}, "workers"),
        ({"device": "cuda", "workers": 2, "pins": True}, "workers"),
    ],
)
def test_what_cannot_help_or_would_harm_is_not_suggested(metadata, absent):
    assert absent not in {change.name for change in suggested(**metadata)}


def test_a_gpu_gets_its_own_changes():
    changes = suggested(0.3, device="cuda", has_convolutions=True)
    assert {"fp16", "tf32", "cuDNN autotuning", "Channels-last"} <= {c.title for c in changes}
    assert all(change.setting["pin_memory"] for change in changes if change.name == "workers")


def test_batches_that_are_not_pinned_get_workers_that_pin_them_though_nothing_waits():
    settings = [c.setting for c in suggested(device="cuda", workers=2) if c.name == "workers"]
    assert [(each["count"], each["pin_memory"]) for each in settings] == [(2, True), (4, True)]


@pytest.mark.parametrize(("optimizer", "rate"), [("SGD", "0.04"), ("AdamW", "0.02")])
def test_a_batch_size_says_what_happens_to_steps_and_the_learning_rate(optimizer, rate):
    metadata = TrialMetadata(
        batch_size=8, epoch_steps=1000, optimizer=optimizer, learning_rate=0.01
    )
    note = larger_batch(SURVEY, Throughput(1, metadata=metadata), 8).note
    assert "250 steps in place of 1,000" in note and "stays 0.01" in note and f"to {rate} " in note
