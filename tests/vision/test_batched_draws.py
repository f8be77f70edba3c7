"""What `batched` draws, against what torchvision draws."""

import numpy as np
import pytest
import torch
import torchvision.transforms as v1
from scipy import stats
from torchvision.transforms import v2
from torchvision.transforms.functional import _get_inverse_affine_matrix

from torchpace import batched
from torchpace.vision.kernels import structs as t

COUNT = 1500
IMAGE = torch.zeros(3, 24, 40)
IMAGES = IMAGE.expand(4 * COUNT, -1, -1, -1)


def affine_matrix(p):
    return _get_inverse_affine_matrix([0, 0], p["angle"], p["translate"], p["scale"], p["shear"])


def picking(*names):
    return lambda parameters: [parameters[name] for name in names]


BOX = picking("top", "left", "height", "width")


@pytest.mark.parametrize(
    ("transform", "operation", "arguments"),
    [
        (v2.RandomCrop((20, 30), padding=[1, 2, 3, 7]), t.CROP, BOX),
        (v2.RandomCrop((30, 30), pad_if_needed=True), t.CROP, BOX),
        (v2.RandomResizedCrop(8), t.RESIZE, BOX),
        (v2.RandomResizedCrop(8, scale=(0.5, 1), ratio=(0.5, 1)), t.RESIZE, BOX),
        (v2.RandomErasing(1, scale=(0.1, 0.6)), t.ERASE, picking("i", "j", "h", "w")),
        (v2.RandomPerspective(0.6, 1), t.WARP, lambda p: p["coefficients"]),
        (v2.RandomAffine((-10, 50), (0.1, 0.3), (0.5, 2), (0, 9, -20, 5)), t.WARP, affine_matrix),
        (
            v2.RandomRotation((10, 80)),
            t.WARP,
            lambda p: _get_inverse_affine_matrix([0, 0], -p["angle"], [0, 0], 1, [0, 0]),
        ),
        (v2.GaussianBlur((3, 5), (0.2, 3)), t.BLUR, lambda p: p["sigma"][:1]),
        (v2.ColorJitter(0.1, 0.2, 0.3, 0.4), t.BRIGHTNESS, picking("brightness_factor")),
        (v2.ColorJitter(0.1, 0.2, 0.3, 0.4), t.CONTRAST, picking("contrast_factor")),
        (v2.ColorJitter(0.1, 0.2, 0.3, 0.4), t.SATURATION, picking("saturation_factor")),
        (v2.ColorJitter(0.1, 0.2, 0.3, 0.4), t.HUE, picking("hue_factor")),
    ],
)
def test_parameters_follow_torchvisions_distributions(drawn, transform, operation, arguments):
    torch.manual_seed(0)
    draws = (transform.make_params([IMAGE]) for _ in range(COUNT))
    stock = np.array([arguments(p) for p in draws if p.get("v", 0) is not None]).round(5)
    operations = np.concatenate(drawn(transform, IMAGES))
    operations = operations[operations["kind"] == operation]
    names = {1: ["factor"], 4: ["top", "left", "height", "width"]}.get(stock.shape[1])
    ours = np.array((operations[names] if names else operations["matrix"]).tolist())
    ours = ours[:, : stock.shape[1]].round(5)
    assert len(ours) / 4 == pytest.approx(len(stock), rel=0.03)
    # Products of neighbours catch parameters that are each right but wrongly related.
    for sample in (lambda x: x), (lambda x: x * np.roll(x, 1, axis=1)):
        for own, expected in zip(sample(ours).T, sample(stock).T):
            assert stats.ks_2samp(own, expected, method="asymp").pvalue > 1e-4


def test_jitter_takes_all_24_orders_equally_often(drawn):
    operations = np.stack(drawn(v1.ColorJitter(0.1, 0.1, 0.1, 0.1), IMAGES))["kind"]
    orders, counts = np.unique(operations, axis=0, return_counts=True)
    assert len(orders) == 24 and stats.chisquare(counts).pvalue > 1e-4


@pytest.mark.parametrize("T", [v1, v2])
@pytest.mark.parametrize("unknown", [[], [lambda image: image]])
def test_branches_are_taken_as_often_as_asked(T, unknown):
    def adding(amount):
        return T.Compose([T.Normalize([-amount], [1]), *unknown])

    choice = T.RandomChoice([adding(0), adding(1), adding(9), adding(2)], p=[5, 3, 0, 2])
    pipeline = T.Compose([choice, T.RandomApply([adding(3)], p=0.25)])
    sums = batched(pipeline, torch.Generator().manual_seed(0))(torch.zeros(COUNT, 1, 1, 1))
    expected = np.outer([0.75, 0.25], [0.5, 0.3, 0.2]).ravel() * COUNT
    assert stats.chisquare(sums.long().flatten().bincount(), expected).pvalue > 1e-4


def test_a_flip_is_drawn_for_each_image():
    images = torch.tensor([0.0, 1.0]).expand(4 * COUNT, 1, 1, 2)
    flipped = batched(v1.RandomHorizontalFlip(0.3), torch.Generator().manual_seed(0))(images)
    assert flipped[..., 0].mean() == pytest.approx(0.3, abs=0.02)


def test_erasing_with_noise_draws_a_standard_normal():
    erase = batched(v1.RandomErasing(1, value="random"), torch.Generator().manual_seed(0))
    for dtype in torch.float32, torch.float64:
        erased = erase(torch.full((20, 3, 16, 16), 99, dtype=dtype))
        assert stats.kstest(erased[erased != 99].numpy(), "norm").pvalue > 1e-4
