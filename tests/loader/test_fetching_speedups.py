import collections
import queue

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset, default_collate
from torch.utils.data._utils import collate
from torchvision import transforms as T
from torchvision.transforms import v2

from tests.loader import toys
from torchpace.speedups import pinned_batches

Pair = collections.namedtuple("Pair", "left right")
LEAVES = [
    lambda n: n,
    lambda n: n * 2**61,
    lambda n: n / 3 if n else float("nan"),
    lambda n: n % 2 == 0,
    lambda n: n if n % 2 else n / 2,
    str,
    np.float32,
    np.int64,
    np.int16,
    lambda n: [n, 1, 2, 3],
    lambda n: (0.5, n / 7, 1.0),
    lambda n: [n, 1.5, "a"],
    lambda n: list(range(n)),
    lambda n: np.array(n),
    lambda n: np.full((2, 3), n, np.float32).T,
    lambda n: np.full((4, 4, 3), n, np.uint8).transpose(2, 0, 1),
    lambda n: np.full((4, 4), n)[None],
    lambda n: np.zeros(2, np.float32 if n else np.float64),
    lambda n: np.zeros(n),
    lambda n: np.array(["a"]),
    lambda n: torch.full((2,), n),
    lambda n: None,
]


def containers(inner):
    parts = st.lists(inner, max_size=3)
    return st.one_of(
        parts.map(lambda makers: lambda n: tuple(make(n) for make in makers)),
        parts.map(lambda makers: lambda n: [make(n) for make in makers]),
        parts.map(lambda makers: lambda n: {at: make(n) for at, make in enumerate(makers)}),
        inner.map(lambda make: lambda n: Pair(make(n), n)),
    )


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (TypeError, RuntimeError, ValueError, OverflowError, IndexError) as error:
        return repr(error)


@settings(max_examples=200)
@given(st.recursive(st.sampled_from(LEAVES), containers, max_leaves=3), st.integers(15, 18))
def test_collation_is_identical(sped_up, assert_identical, make, size):
    batch = [make(number) for number in range(size)]
    stock = outcome(default_collate, batch)
    with sped_up("collation"):
        assert_identical(outcome(default_collate, batch), stock)


def test_collation_honours_the_users_table(sped_up, monkeypatch):
    monkeypatch.setitem(collate.default_collate_fn_map, int, lambda batch, **_: sum(batch))
    with sped_up("collation"):
        assert default_collate([(1, 2)] * 20) == [20, 40]


def epoch(dataset, **options):
    torch.manual_seed(0)
    return outcome(list, DataLoader(dataset, 16, shuffle="sampler" not in options, **options))


@pytest.fixture
def fetched(sped_up, assert_identical):
    """Checks an epoch against torch's, and tells whether the speed-up applied."""

    def check(dataset, **options):
        stock, stock_state = epoch(dataset, **options), torch.get_rng_state()
        with sped_up("fetching") as ledger:
            assert_identical(epoch(dataset, **options), stock)
        assert torch.equal(torch.get_rng_state(), stock_state)
        return bool(ledger.details("applied"))

    return check


def test_tensors_through_any_nesting(fetched):
    plain = TensorDataset(torch.randn(50, 3, 2), torch.arange(50))
    permuted = TensorDataset(torch.randn(50, 4, 4, 3).permute(0, 3, 1, 2), torch.randn(3, 50).T)
    assert fetched(plain) and fetched(permuted)
    assert fetched(Subset(plain, torch.randperm(50)[:40]))
    assert fetched(Subset(Subset(permuted, range(5, 45)), np.arange(30)))
    assert fetched(ConcatDataset([plain, Subset(plain, [3, 1, 4] * 9)]))
    assert fetched(plain, sampler=torch.utils.data.SubsetRandomSampler(torch.arange(40)))


def test_what_cannot_be_gathered_is_left_to_torch(fetched):
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return self.tensors[0][index] * 2

    plain = TensorDataset(torch.randn(32, 3))
    assert not fetched(Doubled(torch.randn(32, 3)))
    assert not fetched(TensorDataset(torch.randn(32, 3, requires_grad=True)))
    assert not fetched(plain, collate_fn=len)
    assert not fetched(plain, sampler=range(-16, 0))
    assert not fetched(plain, sampler=range(20, 36))
    assert not fetched(ConcatDataset([plain, TensorDataset(torch.randn(32, 3).double())]))


@pytest.mark.parametrize("name", ["FashionMNIST", "QMNIST", "CIFAR10", "SVHN", "USPS"])
def test_stored_images(fetched, stored_images, name):
    scale = v2.ToDtype(torch.float32, scale=True)
    for transform in [
        T.ToTensor(),
        T.PILToTensor(),
        T.Compose([T.Resize(8), T.ToTensor(), T.Normalize([0.3], [0.7])]),
        v2.Compose([v2.ToImage(), scale, v2.Normalize([0.3], [0.7])]),
    ]:
        assert fetched(stored_images(name, transform))
    assert not fetched(stored_images(name, T.Compose([T.Resize(6), T.ToTensor()])))
    assert not fetched(stored_images(name, T.Compose([T.RandomHorizontalFlip(), T.ToTensor()])))
    assert not fetched(stored_images(name, T.ToTensor(), target_transform=float))


@pytest.fixture
def script_copies(monkeypatch, tmp_path):
    """Make the process's only source a script with the given way of copying a batch."""

    def write(call):
        path = tmp_path / f"{len(call)}.py"
        path.write_text(f"import torch\nimages = images.{call}\n")
        monkeypatch.setattr(pinned_batches, "_source_files", lambda: [str(path)])

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    write("to(device)")
    return write


@pytest.fixture
def pretend_cuda(monkeypatch, script_copies):
    """torch's real pinning thread runs, with copies standing in for pinned memory."""
    pinned = queue.SimpleQueue()
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda seed: None)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda index: None)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: pinned.put(1) or self.clone())
    return pinned


@pytest.mark.from_torch("2.7")
def test_batches_are_pinned_only_where_the_script_did_not_say(
    sped_up, pretend_cuda, assert_identical
):
    dataset = toys.Items([{"x": torch.ones(2) * n, "name": str(n)} for n in range(32)])
    stock = epoch(dataset)
    with sped_up("pinned-batches"):
        epoch(dataset)
        epoch(dataset, num_workers=1, pin_memory=False)
        assert pretend_cuda.empty()
        assert_identical(epoch(dataset, num_workers=1), stock)
    assert pretend_cuda.qsize() == 2


@pytest.mark.parametrize("call", ["to(device, non_blocking=True)", "cuda(0, True)"])
def test_nothing_is_pinned_under_an_asynchronous_copy(call, sped_up, pretend_cuda, script_copies):
    script_copies(call)
    with sped_up("pinned-batches") as ledger:
        epoch(TensorDataset(torch.ones(32, 2)), num_workers=1)
    assert pretend_cuda.empty() and ledger.details("fell back")


def test_imported_code_is_searched_but_not_torchs():
    files = pinned_batches._source_files()
    assert toys.__file__ in files and torch.__file__ not in files


@pytest.mark.cuda
def test_batches_are_really_pinned(sped_up, script_copies):
    torch.cuda.init()
    with sped_up("pinned-batches"):
        assert epoch(TensorDataset(torch.ones(32, 2)), num_workers=1)[0][0].is_pinned()
