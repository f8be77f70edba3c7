import contextlib
import copy
import importlib
import io
import pickle
import random
import tracemalloc

import numpy as np
import pytest
import torch
import torchvision.transforms as T
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder

from torchpace.data.loading.iterator import Epoch
from torchpace.speedups.engine.fallback import Speedup
from torchpace.speedups.engine.log import SpeedupLog


@pytest.fixture
def sped_up():
    @contextlib.contextmanager
    def installed(*names, setting=None):
        ledger = SpeedupLog()
        with contextlib.ExitStack() as undo:
            for name in names:
                module = importlib.import_module(f"torchpace.tune.changes.{name.replace('-', '_')}")
                speedup = Speedup(name, ledger)
                speedup.setting = setting
                undo.enter_context(speedup.undo)
                module.install(speedup)
            yield ledger
        assert not ledger.details("turned off")

    return installed


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 4, 3), nn.Linear(4, 2)

    def forward(self, images):
        maps = self.conv(images)
        self.saw = maps.dtype, maps.is_contiguous(memory_format=torch.channels_last)
        return {"maps": maps, "logits": self.head(maps.mean((2, 3)))}


def gradients_of(model, images, weight=1.0):
    images = images.clone().requires_grad_()
    for _ in range(2):  # accumulated
        (weight * model(images)["logits"].square().mean()).backward()
    return [images.grad, *(each.grad for each in model.parameters())]


@pytest.mark.parametrize(
    ("name", "setting", "saw"),
    [
        ("channels-last", {}, (torch.float32, True)),
        ("precision", {"dtype": "bf16"}, (torch.bfloat16, False)),
        ("precision", {"dtype": "fp16"}, (torch.float16, False)),
    ],
)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_model_changes_inside_and_looks_the_same_outside(sped_up, name, setting, saw, device):
    torch.manual_seed(0)
    model, images = Net().to(device), torch.randn(4, 3, 8, 8, device=device)
    stock = copy.deepcopy(model)
    # So small that float16 gradients would underflow, were the loss not scaled.
    expected = gradients_of(stock, images, 1e-4)
    with sped_up(name, setting=setting):
        found = gradients_of(model, images, 1e-4)
        maps = model(images)["maps"]
    assert model.saw == saw and maps.dtype is torch.float32 and maps.is_contiguous()
    for ours, theirs in zip(found, expected):
        assert (ours - theirs).norm() < 0.05 * theirs.norm() and ours.stride() == theirs.stride()
    torch.save(model, file := io.BytesIO())
    assert b"torchpace" not in file.getvalue()


def test_a_step_that_overflows_float16_changes_nothing_and_later_ones_learn(sped_up):
    model, images = nn.Linear(2, 1), torch.ones(1, 2)
    found = []
    with sped_up("precision", setting={"dtype": "fp16"}):
        for _ in range(5):
            model.zero_grad()
            (64 * model(images).sum()).backward()
            found.append(model.bias.grad.item())
    assert found == [0, 0, 0, 64, 64]


def test_compile_takes_each_whole_model_once_and_leaves_its_keys(sped_up, monkeypatch):
    graphs, stock = [], torch.compile
    backend = lambda graph, _: graphs.append(graph) or graph  # noqa: E731
    monkeypatch.setattr(torch, "compile", lambda call: stock(call, backend=backend))
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 1))
    keys, optimizer = list(model.state_dict()), torch.optim.SGD(model.parameters(), 0.1)
    with sped_up("compile", setting={}):
        for _ in range(12):
            nn.MSELoss()(model(torch.ones(3, 2)), torch.zeros(3, 1)).backward()
            optimizer.step()
    assert len(graphs) == 1 and list(model.state_dict()) == keys


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(4))


def test_loader_arguments_change_only_where_that_is_safe(sped_up):
    rows = TensorDataset(torch.arange(100))
    with sped_up("batch-size", setting={"from": 4, "to": 32}) as ledger:
        sizes = [DataLoader(rows, size, drop_last=True).batch_size for size in (4, 5)]
        small = DataLoader(range(20), batch_size=4, drop_last=True)
    assert sizes == [32, 5] and small.batch_size == 4 and ledger.details("fell back")
    with sped_up("workers", setting={"count": 1, "persistent": True, "dataset": "TensorDataset"}):
        assert DataLoader(rows).persistent_workers and DataLoader(range(3)).num_workers == 0
    with sped_up("workers", setting={"count": 2}):
        assert DataLoader(Stream()).num_workers == 0
    with sped_up("workers", setting={"count": 0}):
        loader = DataLoader(rows, 50, num_workers=2, persistent_workers=True, prefetch_factor=3)
        assert loader.num_workers == 0 and len(list(loader)) == 2


def test_the_batched_loader_keeps_the_order_and_the_loader(sped_up):
    loader = DataLoader(TensorDataset(torch.arange(100)), 32, shuffle=True)

    def two_epochs():
        torch.manual_seed(0)
        return [batch[0].tolist() for _ in range(2) for batch in loader]

    expected = two_epochs()
    with sped_up("batched-loader", setting={}):
        assert two_epochs() == expected and isinstance(iter(loader), Epoch)
        assert b"torchpace" not in pickle.dumps(loader)


def test_debug_modes_stay_off_and_the_code_around_them_still_runs(sped_up):
    model = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with sped_up("debug-modes", setting={"off": ["anomaly", "tracemalloc", "profiler"]}):
        tracemalloc.start()
        with torch.autograd.set_detect_anomaly(True), torch.profiler.profile() as profiler:
            assert not (torch.is_anomaly_enabled() or tracemalloc.is_tracing())
            for _ in range(20):
                model(torch.ones(2)).sum().backward()
                optimizer.step()
        assert tracemalloc.take_snapshot().statistics("lineno") == []
        tracemalloc.stop()
    assert {event.key: event.count for event in profiler.key_averages()}["aten::linear"] == 5


def test_process_wide_switches_need_a_plan(sped_up):
    def state():
        is_flushed = (torch.tensor(1e-30) * 1e-10).item() == 0
        return is_flushed, torch.backends.cudnn.benchmark, torch.get_float32_matmul_precision()

    with sped_up("cudnn-autotune", "threads", "debug-modes", "sample-cache") as ledger:
        assert state() == (False, False, "highest") and not ledger.entries
    with sped_up("flush-denormals", "cudnn-autotune", "precision", setting={"dtype": "tf32"}):
        assert state() == (True, True, "high")


made = torch.zeros(1).share_memory_().numpy().data  # counts in workers too, and out of our reach


class Dear:
    def __init__(self, noise=lambda: 0):
        self.noise, self.offset = noise, 0

    def __len__(self):
        return 200

    def __getitem__(self, index):
        globals()["made"][0] += 1
        image = (torch.arange(6.0).view(2, 3) + index + self.offset + self.noise()).T
        return {"image": image, "mask": np.full(2, index), "name": str(index)}


def epochs_of(loader, between=lambda: None):
    torch.manual_seed(0), random.seed(0)
    made[0], found = 0, []
    for _ in range(3):
        found += [pickle.dumps({k: np.asarray(v) for k, v in batch.items()}) for batch in loader]
        between()
    return found, made[0]


@pytest.mark.parametrize("workers", [0, 2])
def test_cached_samples_are_the_same_and_are_made_once(sped_up, workers):
    context = "fork" if workers else None
    loader = DataLoader(
        Subset(Dear(), range(100)), 10, True, num_workers=workers, multiprocessing_context=context
    )
    expected, _ = epochs_of(loader)
    with sped_up("sample-cache", setting={"megabytes": 1}):
        found, count = epochs_of(loader)
    assert found == expected and count < 170


@pytest.mark.parametrize("how", ["random", "torch", "own generator", "set_epoch"])
def test_samples_that_vary_are_not_served_from_the_cache(sped_up, how):
    def run():
        noises = {"random": lambda: random.random() < 0.1, "torch": lambda: torch.rand(())}
        noises["own generator"] = np.random.default_rng(0).random
        dataset = Dear(noises.get(how, int))
        bump = lambda: setattr(dataset, "offset", dataset.offset + (how == "set_epoch"))  # noqa: E731
        return epochs_of(DataLoader(dataset, 10), bump)[0]

    expected = run()
    with sped_up("sample-cache", setting={"megabytes": 1}):
        assert run() == expected


def test_an_image_folder_is_decoded_once_and_still_augmented(sped_up, tmp_path, monkeypatch):
    (tmp_path / "cats").mkdir()
    for number in range(10):
        pixels = np.random.default_rng(number).integers(0, 255, (20, 20, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / "cats" / f"{number}.png")
    transform = T.Compose([T.Resize(12), T.RandomCrop(8), T.ToTensor()])
    loader = DataLoader(ImageFolder(tmp_path, transform), 5)

    def run():
        torch.manual_seed(0)
        return torch.cat([images for _ in range(8) for images, _ in loader])

    expected, opened, stock = run(), [], Image.open
    monkeypatch.setattr(Image, "open", lambda file: opened.append(1) or stock(file))
    with sped_up("sample-cache", setting={"megabytes": 1}):
        assert torch.equal(run(), expected) and len(opened) == 10 + 32 + 1
