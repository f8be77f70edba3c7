import contextlib
import functools
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from tests.speedups.operators import (
    SPECIAL,
    THREADS,
    assert_as_accurate,
    threads,
    values,
    with_gradients,
)
from torchpace.ops.layers.windows import Axis, Filter, Pass, Window
from torchpace.speedups import convolutions
from torchpace.speedups.operators.convolution_costs import Choice, choose

pytestmark = pytest.mark.usefixtures("layer_kernels")
IMAGES = st.sampled_from([1, 3, 8, 13, 16, 24, 41, 70])
CHANNELS = st.sampled_from([1, 2, 3, 4, 7, 16, 17, 50])


@pytest.fixture(autouse=True)
def time_for_planning(monkeypatch):
    monkeypatch.setattr(convolutions, "_PLANNING", convolutions._Allowance(1e12))


@pytest.fixture
def judge(sped_up):
    """Compare with stock, while the given passes are ours whatever they cost."""

    def compare(function, *tensors, winograd=False, passes=tuple(Pass)):
        def forced(layer, kind, *_):
            return Choice(winograd, 100) if kind in passes else None

        with choosing(forced), sped_up("convolutions") as ledger:
            ours = with_gradients(function, *tensors)
        exact = with_gradients(function, *tensors, dtype=torch.float64)
        assert_as_accurate(ours, with_gradients(function, *tensors), exact)
        return ledger

    return compare


@contextlib.contextmanager
def choosing(forced):
    convolutions._case.cache_clear()
    with mock.patch.object(convolutions, "choose", forced):
        yield
    convolutions._case.cache_clear()


@st.composite
def axes(draw):
    """Sizes, taps, strides, paddings and dilations, each for one to three axes."""
    count = draw(st.sampled_from([1, 2, 2, 2, 3]))
    limits = [(1, [40, 16, 5][count - 1]), (1, 5), (1, 3), (0, 3), (1, 2)]
    axis = st.tuples(*(st.integers(*limit) for limit in limits))
    fitting = axis.filter(lambda numbers: Axis.over(*numbers).outputs > 0)
    return list(zip(*(draw(fitting) for _ in range(count))))


@settings(max_examples=120, suppress_health_check=["function_scoped_fixture"])
@given(IMAGES, CHANNELS, CHANNELS, axes(), st.booleans(), st.booleans(), SPECIAL, THREADS)
@example(70, 130, 70, [(2, 2), (3, 3), (1, 1), (1, 1), (1, 1)], False, True, None, 2)
@example(70, 3, 7, [(14, 14), (5, 5), (1, 1), (0, 0), (1, 1)], False, True, None, 16)
@example(41, 16, 17, [(32, 32), (3, 3), (1, 1), (1, 1), (1, 1)], False, True, None, 3)
def test_direct(judge, images, inputs, outputs, geometry, depthwise, biased, special, team):
    sizes, taps, *steps = geometry
    outputs, groups = (inputs, inputs) if depthwise else (outputs, 1)
    batch = values(images, inputs, *sizes, special=special)
    weight, bias = values(outputs, inputs // groups, *taps, seed=1), values(outputs, seed=2)

    def convolve(*tensors):
        return torch.convolution(*tensors, *steps, False, [0] * len(sizes), groups)

    with threads(team):
        ledger = judge(convolve, batch, weight, bias if biased else None)
    window = Window(map(Axis.over, *geometry))
    assume(min(inputs * window.inputs, outputs * window.outputs) >= 16)
    assert ledger.details("applied")


@settings(max_examples=40, suppress_health_check=["function_scoped_fixture"])
@given(IMAGES, CHANNELS, CHANNELS, st.integers(6, 19), st.integers(0, 2), SPECIAL, THREADS)
@example(24, 140, 130, 6, 1, None, 2)
def test_winograd(judge, images, inputs, outputs, size, padding, special, team):
    batch = values(images, inputs, size, 25 - size, special=special)
    tensors = batch, values(outputs, inputs, 3, 3, seed=1), values(outputs, seed=2)
    with threads(team):
        ledger = judge(functools.partial(F.conv2d, padding=padding), *tensors, winograd=True)
    assert ledger.details("applied" if special is None else "fell back")


@pytest.mark.parametrize("passes", [(Pass.INPUTS,), (Pass.WEIGHTS,), (Pass.OUTPUTS,), tuple(Pass)])
def test_some_passes_are_stock_and_layers_may_be_transposed(judge, passes):
    batch, weight, bias = values(9, 5, 7, 6), values(5, 5, 3, 2, seed=1), values(5)
    upward = functools.partial(F.conv_transpose2d, stride=2, padding=1, output_padding=(1, 0))
    judge(upward, batch, weight, bias, passes=passes)
    assert judge(F.conv2d, batch, weight, bias, passes=passes).details("applied")


@pytest.mark.parametrize(
    "function",
    [
        lambda batch, weight: F.conv2d(batch.to(memory_format=torch.channels_last), weight),
        lambda batch, weight: F.conv2d(batch, weight.to(memory_format=torch.channels_last)),
        lambda batch, weight: F.conv2d(batch[:, :, ::2], weight),
        lambda batch, weight: F.conv2d(batch[:0], weight),
        lambda batch, weight: F.conv2d(batch[0], weight, padding="same"),
        lambda batch, weight: F.conv2d(batch, weight[:, :2], groups=2),
        lambda batch, weight: F.conv2d(batch, weight, weight[:, 0, 0, 0]),
        lambda batch, weight: F.conv2d(batch, weight).sum((2, 3)),
        lambda batch, weight: F.conv2d(
            batch[..., 0, :1, None].permute(0, 3, 1, 2), weight[:, :1, :1, :1]
        ),
    ],
)
def test_unusual_layouts_keep_stock_strides(judge, function):
    judge(function, values(8, 4, 9, 9), values(6, 4, 3, 3, seed=1))


def test_a_masked_tap_leaks_nothing(judge):
    weight = values(8, 8, 3, 3)
    weight[:, :, 2] = 0
    ledger = judge(F.conv2d, values(8, 8, 8, 8), weight, winograd=True)
    assert ledger.details("fell back") == ["masked filters"]


def test_shapes_that_never_repeat_soon_stop_being_planned(sped_up, layer_kernels, monkeypatch):
    monkeypatch.setattr(convolutions, "_PLANNING", convolutions._Allowance(2000))
    planning = mock.Mock(wraps=layer_kernels.Convolution)
    monkeypatch.setattr(layer_kernels, "Convolution", planning)
    with sped_up("convolutions"):
        for length in range(20, 60):
            F.conv1d(values(16, 3, length), values(4, 3, 5))
    assert 1 <= planning.call_count < 10


def test_the_users_mistakes_raise_stock_errors(sped_up):
    batch, weight = values(16, 8, 4, 4), values(8, 8, 3, 3)
    with sped_up("convolutions"):
        for wrong in ((weight[:, :7],), (weight.double(),), (weight, values(7))):
            with pytest.raises(RuntimeError):
                F.conv2d(batch, *wrong)


@pytest.mark.parametrize(("width", "amd"), [(8, None), (16, "zen5"), (16, None)])
def test_choices_follow_the_shape_the_cpu_and_the_threads(monkeypatch, width, amd):
    monkeypatch.setattr("torchpace.speedups.operators.convolution_costs.amd_cpu", lambda: amd)

    def chosen(images, channels, size, taps, threads=2):
        window = Window([Axis.over(size, taps, 1, taps // 2, 1)] * 2)
        layer = Filter(channels, channels, False, window)
        choice = choose(layer, Pass.OUTPUTS, images, threads, width)
        return choice and ("winograd" if choice.winograd else "direct")

    assert chosen(128, 512, 1, 3) == "direct"
    assert (chosen(128, 128, 16, 3) == "winograd") == bool(width == 8 or amd)
    assert chosen(16, 16, 8, 3) == "direct" and chosen(16, 16, 8, 3, threads=64) is None
    assert chosen(32, 256, 56, 1) is None
    assert chosen(1, 64, 56, 3) is None
    assert chosen(32, 64, 2000, 3) is None
