"""Masks, boxes and key points follow their image, through `batched` and `batch_transform`."""

import pytest
import torch
import torchvision.transforms as v1
from torch.utils.data import default_collate
from torchvision import tv_tensors as tv
from torchvision.transforms import v2

import torchpace
from torchpace import batched

COUNT, SIZE, BOX = 8, (32, 40), [12.0, 10, 24, 20]
MASKS = torch.zeros(COUNT, *SIZE, dtype=torch.uint8)
MASKS[:, 10:20, 12:24] = 7
IMAGES = (MASKS[:, None] * 30).repeat(1, 3, 1, 1)
FLIP = v2.RandomHorizontalFlip()
MOVING = [
    v2.Compose([FLIP, v2.RandomVerticalFlip()]),
    v2.RandomCrop((30, 36), padding=[1, 2, 3, 4]),
    v2.RandomResizedCrop(48, scale=(0.7, 1)),
    v2.Compose([v2.ColorJitter(0.1, 0.1), v2.GaussianBlur(3, 0.1), v2.RandomRotation(40)]),
    v2.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), 10, v2.InterpolationMode.BILINEAR),
    v2.RandomPerspective(0.4, 0.8),
    v2.RandomChoice([v2.RandomRotation(30), FLIP]),
    v2.Compose([FLIP, v2.RandomInvert(0), v2.RandomApply([v2.RandomRotation(30), v2.RGB()])]),
]


def boxes(count=1, **options):
    return tv.BoundingBoxes([BOX] * count, format="XYXY", canvas_size=SIZE, **options)


def assert_aligned(images, masks):
    assert set(masks.unique().tolist()) == {0, 7}
    assert len(masks.unique(dim=0)) > 1
    assert ((images[:, 0] > 105) != (masks > 0)).flatten(1).float().mean(1).max() < 0.02


@pytest.mark.parametrize("transform", MOVING)
def test_a_sample_has_one_draw(transform):
    torch.manual_seed(0)
    center = tv.KeyPoints([[18.0, 15]] * COUNT, canvas_size=SIZE)
    batch = tv.Image(IMAGES), tv.Mask(MASKS), boxes(COUNT), center, torch.arange(COUNT)
    results = images, masks, moved, points, labels = batched(transform)(*batch)
    assert [*map(type, results)] == [*map(type, batch)] and labels.equal(batch[-1])
    assert_aligned(images, masks)
    assert moved.canvas_size == points.canvas_size == masks.shape[1:]
    for mask, box, (x, y) in zip(masks, moved, points.long()):
        rows, columns = mask.nonzero().T
        found = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        assert (found - box).abs().max() <= 2 and mask[y, x] == 7


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int64, torch.int16, torch.bool, torch.float64]
)
@pytest.mark.parametrize("shape", [SIZE, (2, *SIZE)])
@pytest.mark.parametrize(
    "transform",
    [
        v2.Compose([v2.RandomHorizontalFlip(1), v2.Resize((50, 18)), v2.CenterCrop(20)]),
        v2.Compose(
            [
                v2.Pad(2, {tv.Mask: 1, "others": 9}),
                v2.Resize(20, v2.InterpolationMode.NEAREST_EXACT),
            ]
        ),
        v2.RandomAffine((23, 23), scale=(0.7, 0.7), fill={tv.Image: 3, tv.Mask: 1}),
        v2.Compose(
            [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [2]), v2.Grayscale()]
        ),
        v2.ToDtype({tv.Image: torch.float32, tv.Mask: torch.int64, "others": None}, scale=True),
        v2.Compose([v2.Pad(1), v2.ToPureTensor()]),
    ],
)
def test_results_are_torchvisions(transform, shape, dtype):
    masks = torch.randint(3, (COUNT, *shape), generator=torch.Generator().manual_seed(0))
    batch = {"image": tv.Image(IMAGES), "mask": tv.Mask(masks.to(dtype)), "boxes": boxes(COUNT)}
    ours, stock = batched(transform)(batch), transform(batch)
    assert [*map(type, ours.values())] == [*map(type, stock.values())]
    torch.testing.assert_close(ours.pop("image"), stock.pop("image"), atol=1, rtol=0)
    torch.testing.assert_close(ours, stock)


def test_labels_too_large_for_a_float32_stay_exact():
    masks = tv.Mask(MASKS.long() + 2**40 + 1)
    assert batched(v2.RandomHorizontalFlip(1))(IMAGES, masks)[1].equal(masks.flip(-1))


def detection_samples():
    return [
        (
            tv.Image(IMAGES[0, :, :, : 40 - n]),
            {
                "boxes": tv.BoundingBoxes(
                    torch.tensor([BOX] * n).view(n, 4), format="XYXY", canvas_size=(32, 40 - n)
                ),
                "masks": tv.Mask(MASKS[:n, :, : 40 - n]),
                "labels": torch.arange(n),
                "names": ["cat"] * n,
            },
        )
        for n in range(4)
    ]


@pytest.mark.parametrize("last", [v2.Identity(), v2.SanitizeBoundingBoxes(min_size=50)])
def test_a_detectors_lists_of_images_and_targets(last):
    transform, samples = (
        v2.Compose([v2.RandomHorizontalFlip(1), v2.Pad(2), last]),
        detection_samples(),
    )
    stock = tuple(zip(*(transform(*sample) for sample in samples)))
    loader = torchpace.DataLoader(
        samples, 4, collate_fn=lambda batch: tuple(zip(*batch)), batch_transform=transform
    )
    for ours in batched(transform)(tuple(zip(*samples))), next(iter(loader)):
        assert [target.pop("names") for target in ours[1]] == [["cat"] * n for n in range(4)]
        expected = stock[0], [{key: x[key] for key in ours[1][0]} for x in stock[1]]
        torch.testing.assert_close(ours, expected)


@pytest.mark.parametrize("transform", [MOVING[2], MOVING[-1], v1.RandomRotation(30)])
def test_the_loader_keeps_the_marks_of_samples(transform):
    torch.manual_seed(0)
    samples = [{"mask": tv.Mask(m), "image": tv.Image(x), "id": 3} for x, m in zip(IMAGES, MASKS)]
    [batch] = torchpace.DataLoader(samples, COUNT, batch_transform=transform)
    assert_aligned(batch["image"], batch["mask"])
    assert batch["id"].tolist() == [3] * COUNT


@pytest.mark.parametrize(
    "sample",
    [
        (IMAGES[0], MASKS[0]),
        (tv.Image(IMAGES[0]), MASKS[0]),
        (IMAGES[0], MASKS[0, ::2, ::2].numpy()),
        (IMAGES[0], torch.tensor(BOX)),
        {"image": IMAGES[0], "target": {"boxes": torch.tensor([BOX])}},
        {"labels": MASKS[:1], "pixel_values": IMAGES[0]},
    ],
)
@pytest.mark.parametrize("transform", [FLIP, v2.Compose([lambda image: image.flip(-1)])])
def test_what_might_be_a_mask_or_boxes_is_refused(sample, transform):
    with pytest.raises(ValueError, match="tv_tensors.Mask"):
        next(iter(torchpace.DataLoader([sample] * 3, 3, batch_transform=transform)))


def test_plain_tensors_pass_where_nothing_moves_or_the_image_is_marked():
    recolour = v2.Compose([v2.ColorJitter(0.5), v2.RandomInvert(), v2.ToDtype(torch.float32)])
    assert batched(recolour)(IMAGES, MASKS)[1] is MASKS
    samples = [(tv.Image(image), torch.eye(4)[0]) for image in IMAGES]
    [(_, one_hot)] = torchpace.DataLoader(samples, COUNT, batch_transform=FLIP)
    assert one_hot.equal(default_collate(samples)[1])


@pytest.mark.parametrize(
    ("transform", "target", "error", "words"),
    [
        (FLIP, tv.Mask(MASKS[:3]), ValueError, "a row for each sample"),
        (FLIP, boxes(3), ValueError, "a list with an entry for each"),
        (v1.RandomInvert(), tv.Mask(MASKS), TypeError, "use that of v2"),
        (v2.RandomCrop(8), tv.Mask(MASKS[:, :16]), ValueError, "multiple HxW"),
        (lambda image, mask: image, tv.Mask(MASKS), ValueError, "return the fields"),
    ],
)
def test_bad_targets_are_refused_with_their_cause(transform, target, error, words):
    with pytest.raises(error, match=words):
        batched(transform)(IMAGES, target)
