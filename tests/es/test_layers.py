"""Each kernel against torch's own operator."""

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn

from torchpace.es.kernels.specs import LANES
from torchpace.ops.loader import load_kernels

BATCH = LANES + 3  # the last block is only partly filled


def two(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=60)
@given(
    channels=two(1, 7),
    size=two(7, 12),
    kernel=two(1, 4),
    stride=two(1, 2),
    padding=two(0, 2),
    dilation=two(1, 2),
    groups=st.integers(1, 3),
    bias=st.booleans(),
    window=st.sampled_from([1, 2, 3, (1, 2)]),
    first=st.booleans(),
)
def test_convolutions(
    same_as_loop, channels, size, kernel, stride, padding, dilation, groups, bias, window, first
):
    width, out = (count * groups for count in channels)
    convolution = nn.Conv2d(width, out, kernel, stride, padding, dilation, groups, bias)
    inputs = torch.randn(BATCH, width, *size)
    assume(min(convolution(inputs).shape[2:]) >= 3)
    before = nn.Identity() if first else nn.Conv2d(width, width, 1)
    model = nn.Sequential(before, convolution, nn.MaxPool2d(window), nn.ReLU())
    assert same_as_loop(model, inputs).evaluator == "kernels"
    assert same_as_loop(model, inputs[:2]).evaluator == "batched"


@pytest.mark.parametrize("kernel", [3, 5])
@pytest.mark.parametrize(("size", "padding"), [((12, 12), 0), ((15, 11), "same"), ((9, 14), 3)])
@pytest.mark.parametrize("after", [nn.Identity(), nn.MaxPool2d(2), nn.MaxPool2d(3)])
def test_winograd(same_as_loop, monkeypatch, kernel, size, padding, after):
    monkeypatch.setattr("torchpace.es.convolution._winograd_cycles", lambda shape: 0)
    winograd = load_kernels("torchpace.es.kernels.winograd")
    calls, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *args: calls.append(convolve(*args)))
    layers = [nn.Conv2d(3, 7, 3, padding=1), nn.Conv2d(7, 13, kernel, padding=padding)]
    model = nn.Sequential(*layers, nn.ReLU(), after)
    assert same_as_loop(model, torch.randn(BATCH, 3, *size)).evaluator == "kernels"
    assert calls


@pytest.mark.parametrize(
    "layer",
    [
        nn.ReLU6(),
        nn.Tanh(),
        nn.Sigmoid(),
        nn.SiLU(inplace=True),
        nn.GELU(),
        nn.GELU("tanh"),
        nn.LeakyReLU(0.2, inplace=True),
        nn.PReLU(4),
        nn.Softmax(1),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.MaxPool2d(2, 1, 1, dilation=2),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d((2, 3), padding=1, count_include_pad=False),
        nn.AdaptiveAvgPool2d((3, None)),
        nn.AdaptiveAvgPool2d(1),
        nn.AdaptiveMaxPool2d(4),
        nn.BatchNorm2d(4),
        nn.BatchNorm2d(4, affine=False, track_running_stats=False),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
        nn.LayerNorm([4, 9, 10]),
        nn.LayerNorm(10),
        nn.LayerNorm([9, 10], bias=False),
        nn.Linear(10, 3),
        nn.Sequential(nn.Flatten(1, 2), nn.Linear(10, 7), nn.LayerNorm(7), nn.ReLU()),
        nn.Conv2d(4, 4, 4, padding="same"),
        nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
        nn.ConvTranspose2d(4, 2, 2, 2),
        nn.Upsample(scale_factor=2),
        nn.Sequential(nn.Flatten(), nn.Linear(360, 100), nn.BatchNorm1d(100), nn.ReLU()),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 6, 5, 2, 3), nn.MaxPool1d(3), nn.AvgPool1d(2)),
    ],
    ids=lambda layer: type(layer).__name__,
)
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_layers_after_a_convolution(same_as_loop, layer, training):
    model = nn.Sequential(nn.Conv2d(2, 4, 3), layer).train(training)
    inputs = 2 * torch.randn(BATCH, 2, 11, 12) + 1
    assert same_as_loop(model, inputs).evaluator == "kernels"
    assert same_as_loop(model, inputs[:5]).evaluator == "batched"


@pytest.mark.parametrize("frozen", ["0.weight", "0.bias", "0.", "1.", "2.weight", "3."])
@pytest.mark.parametrize("batch", [BATCH, 2])
def test_frozen_parts(same_as_loop, frozen, batch):
    model = nn.Sequential(
        nn.Conv2d(2, 16, 3), nn.BatchNorm2d(16), nn.Conv2d(16, 16, 3), nn.Conv2d(16, 2, 1)
    )
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(not name.startswith(frozen))
    assert same_as_loop(model, torch.randn(batch, 2, 12, 12)).reason is None


@given(
    batch=st.integers(LANES // 2, 2 * LANES + 1),
    tokens=st.lists(st.integers(1, 5), min_size=1, max_size=2),
    widths=two(3, 20),
    bias=st.booleans(),
)
def test_layers_over_tokens(same_as_loop, batch, tokens, widths, bias):
    inner = nn.LayerNorm(widths[1], bias=bias), nn.ReLU(), nn.Linear(widths[1], 2, bias)
    model, inputs = (
        nn.Sequential(nn.Linear(*widths), *inner),
        torch.randn(batch, *tokens, widths[0]),
    )
    assert same_as_loop(model, inputs, tolerance=1e-4).evaluator == "kernels"


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 3), (5, 1)])
def test_rows_that_are_taken_in_pieces(same_as_loop, stride, dilation):
    first = nn.Conv1d(2, 7, 3, stride, 2, dilation)
    model = nn.Sequential(first, nn.MaxPool1d(2), nn.Conv1d(7, 3, 2, 1, 1, dilation))
    assert same_as_loop(model, torch.randn(BATCH, 2, 700)).evaluator == "kernels"


def test_wide_linear_layers(same_as_loop):
    model = nn.Sequential(nn.Linear(2000, 50), nn.Tanh(), nn.Linear(50, 700), nn.Linear(700, 80))
    assert same_as_loop(model, torch.randn(BATCH, 2000)).evaluator == "kernels"


@pytest.mark.parametrize("place", [(0, 0), (0, 1), (1, 1)])
def test_pooling_and_relu_keep_nan(same_as_loop, place):
    model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.MaxPool2d(2), nn.ReLU())
    inputs = torch.randn(BATCH, 1, 4, 4)
    inputs[3, 0, place[0], place[1]] = torch.nan
    generation = same_as_loop(model, inputs, lambda outputs: outputs.isnan().sum())
    assert (generation.evaluator, generation.best) == ("kernels", -2)
