import numpy as np
import pytest

from torchpace.tune.losses import compare, rounding_spread
from torchpace.tune.throughput import TimingWindow
from torchpace.tune.trial.records import StepGroup, TrialMetadata

STEPS = np.arange(40)
STOCK = 2 * np.exp(-STEPS / 50)


def curve(values, rows=8):
    return [(rows, None if np.isnan(value) else float(value)) for value in values]


def amplified(first):
    return curve(STOCK * (1 + np.minimum(first * 1.4**STEPS, 0.03) * np.cos(STEPS)))


@pytest.mark.parametrize(
    ("other", "kind"),
    [
        (curve(STOCK[:20]), "identical"),
        (amplified(3e-7), "rounding"),
        (curve(STOCK * 1.001), "changed"),  # far less than rounding does later, but from the start
        (curve(np.where(STEPS > 30, STOCK * 1.5, STOCK)), "changed"),
        (curve(STOCK[::2], rows=16), "changed"),
        (curve(STOCK * 4, rows=32), "changed"),  # a summed loss grows with the batch
        (curve(np.where(STEPS > 30, np.nan, STOCK)), "diverged"),
        (curve(2 * 1.05**STEPS), "diverged"),
        ([], "unknown"),
    ],
)
def test_a_loss_is_judged_against_the_spread_of_nudged_stock_runs(other, kind):
    spread = rounding_spread(curve(STOCK), [amplified(1e-7), amplified(-1e-7)[:10]])
    assert compare(curve(STOCK), other, spread).kind == kind


def test_nothing_is_within_rounding_without_a_spread_or_when_stock_does_not_repeat():
    assert compare(curve(STOCK), amplified(1e-7)).kind == "changed"
    spread = rounding_spread(curve(STOCK), [curve(STOCK * 1.2)])
    verdict = compare(curve(STOCK), curve(STOCK * 1.1), spread)
    assert (verdict.kind, verdict.change) == ("changed", pytest.approx(0.1))


def steps(count, seconds=0.1, **more):
    return [StepGroup(3, seconds, 1, 10, **more) for _ in range(count)]


def first_step(seconds=1.0, start_s=None, **metadata):
    return [StepGroup(3, seconds, 1, 10, pass_start_s=start_s, metadata=TrialMetadata(**metadata))]


def test_warm_up_lone_pauses_and_evaluation_are_left_out():
    log = [*first_step(5), *steps(2, 0.2), *steps(3), *steps(1, 2), *steps(5)]
    log += [*steps(1, 9, pass_start_s=0.1), *steps(4)]
    assert TimingWindow(1).throughput([log], has_ended=False) is None
    throughput = TimingWindow(1).throughput([log + steps(2)], has_ended=False)
    assert throughput.sample_s == pytest.approx(0.01)
    assert throughput.one_off_s == pytest.approx(4.9 + 0.2 + 1.9)


def test_a_pause_shows_in_a_gpus_long_stretches():
    usual, paused = [StepGroup(3, 0.25, 25, 250)], [StepGroup(3, 0.7, 10, 100)]
    throughput = TimingWindow(0.75).throughput(
        [first_step() + 2 * usual + paused + 3 * usual], has_ended=False
    )
    assert throughput.step_s == pytest.approx(0.01)


def test_workers_that_deliver_in_bursts_are_not_timed_between_two():
    burst = [*steps(7, 0.3), *steps(1, 5.9)]
    log = first_step(workers=8) + burst * 6
    throughputs = (
        TimingWindow(1).throughput([log[:end]], has_ended=False) for end in range(1, len(log))
    )
    assert next(filter(None, throughputs)).step_s == pytest.approx(1.0)


@pytest.mark.parametrize(
    ("restarts", "sample_s", "one_off_s"), [(True, 0.015, 0), (False, 0.01, 5)]
)
def test_starting_workers_is_charged_to_every_epoch_unless_they_last(restarts, sample_s, one_off_s):
    log = first_step(5.1, 5, epoch_steps=100, restarts_workers=restarts) + steps(20)
    throughput = TimingWindow(1).throughput([log], has_ended=False)
    assert (throughput.sample_s, throughput.one_off_s) == pytest.approx(
        (sample_s, one_off_s), abs=1e-9
    )


def test_ranks_add_up_and_all_must_have_been_timed():
    ranks = [first_step(rank=rank) + steps(20) for rank in (1, 0)]
    assert TimingWindow(1).throughput([ranks[0], ranks[1][:5]], has_ended=False) is None
    throughput = TimingWindow(1).throughput(ranks, has_ended=False)
    assert (throughput.sample_s, throughput.processes, throughput.metadata.rank) == (
        pytest.approx(0.005),
        2,
        0,
    )


def test_a_script_that_ends_early_is_judged_on_what_there_is():
    throughput = TimingWindow(5).throughput([first_step() + steps(4)], has_ended=True)
    assert (throughput.sample_s, throughput.whole_run_samples) == (pytest.approx(0.01), 50)
    assert TimingWindow(5).throughput([first_step()], has_ended=True) is None


def test_a_cache_is_timed_after_the_first_epoch():
    log = first_step(epoch_steps=25, batch_size=8) + steps(24, 0.14) + steps(30, 0.07)
    assert TimingWindow(1, after_first_epoch=True).throughput([log], False).step_s == pytest.approx(
        0.07
    )
