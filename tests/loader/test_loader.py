"""What torch's loader guarantees, and what ours adds."""

import collections
import copy
import inspect
import multiprocessing
import os
import pickle
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import data

import torchpace
from tests.loader import toys

EVERYWHERE = [
    {},
    {"workers": "auto"},
    {"workers": "processes"},
    {"num_workers": 2, "workers": "threads"},
]
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
NUMBERS = toys.Items([{"x": torch.full((2,), n), "y": n / 2, "name": str(n)} for n in range(23)])


def epochs(loader, count=2):
    torch.manual_seed(0)
    return [list(loader) for _ in range(count)], torch.rand(1)


def test_the_signature_is_torchs_plus_two():
    ours, stock = (
        [(p.name, p.kind, p.default) for p in inspect.signature(kind).parameters.values()]
        for kind in (torchpace.DataLoader, data.DataLoader)
    )
    assert ours[:-2] == stock
    assert isinstance(torchpace.DataLoader[int](NUMBERS), data.DataLoader)


@pytest.mark.parametrize("where", EVERYWHERE, ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 5, "shuffle": True},
        {"batch_size": 5, "shuffle": True, "drop_last": True, "collate_fn": tuple},
        {"batch_size": None, "sampler": [3, -1, 3]},
        {"batch_sampler": [[1, 2], [0]]},
        {"sampler": []},
    ],
    ids=lambda options: ",".join(options),
)
def test_batches_and_the_global_generator_are_torchs(options, where, assert_identical):
    for dataset in (NUMBERS, data.TensorDataset(torch.randn(23, 3), torch.arange(23))):
        ours, stock = (
            torchpace.DataLoader(dataset, **options, **where),
            data.DataLoader(dataset, **options),
        )
        assert len(ours) == len(iter(ours)) == len(stock)
        seen, expected = epochs(ours), epochs(stock)
        torch.testing.assert_close(tensors_in(seen), tensors_in(expected), rtol=0, atol=0)
        if "collate_fn" not in options and options.get("batch_size", 1):
            assert_identical(seen, expected)


def tensors_in(value):
    return [leaf for leaf in torch.utils._pytree.tree_leaves(value) if torch.is_tensor(leaf)]


@pytest.mark.parametrize("workers", ["auto", "threads", "processes"])
def test_persistent_workers_shuffle_as_torchs_do(workers, assert_identical):
    options = {"batch_size": 6, "shuffle": True, "persistent_workers": True}
    dataset = toys.Calls(int, 23)
    assert_identical(
        epochs(torchpace.DataLoader(dataset, workers=workers, **options)),
        epochs(data.DataLoader(dataset, num_workers=1, **options)),
    )


def test_workers_take_turns_and_last_only_if_persistent():
    for persistent in (False, True):
        options = {"num_workers": 2, "persistent_workers": persistent}
        loader = torchpace.DataLoader(toys.Calls(toys.pid), None, **options)
        first, second = list(loader), list(loader)
        assert first == first[:2] * 6 and len({*first, os.getpid()}) == 3
        assert (first == second) == persistent
        assert loader.plan == "2 processes"


def test_without_a_worker_argument_the_users_code_runs_on_this_thread():
    loader = torchpace.DataLoader(toys.Calls(lambda _: (os.getpid(), threading.get_ident())), None)
    assert list(loader) == [[os.getpid(), threading.get_ident()]] * 12
    assert (loader.plan, loader.workers, loader.num_workers) == ("no workers", None, 0)


def test_the_users_collate_fn_stays_within_reach():
    def collate(samples):
        return collate.scale * torch.tensor(samples)

    assert torchpace.DataLoader(NUMBERS, collate_fn=collate).collate_fn is collate
    loader = torchpace.DataLoader([1], collate_fn=collate, batch_transform=torch.neg)
    loader.collate_fn.scale = 3
    assert list(loader) == [-3] and loader.collate_fn.scale == 3


def test_worker_init_fn_and_worker_info():
    def initialise(number):
        data.get_worker_info().dataset.function = lambda _: number * 10 + data.get_worker_info().id

    loader = torchpace.DataLoader(
        toys.Calls(None, 4), None, num_workers=2, worker_init_fn=initialise
    )
    assert list(loader) == [0, 11, 0, 11]


@pytest.mark.parametrize("long_list", [False, True])
def test_spawned_workers_share_tensors_and_not_arrays_as_torchs_do(
    long_list, pickling_context, monkeypatch, assert_identical
):
    def three_epochs(kind):
        tensors = [torch.zeros(1) for _ in range(20)]
        arrays = [np.zeros(200) for _ in range(2)]
        dataset = data.ConcatDataset([toys.Editing(tensors), toys.Editing(arrays)])
        loader = kind(dataset, 2, num_workers=2, multiprocessing_context=pickling_context)
        return [list(loader) for _ in range(3)], tensors, np.stack(arrays).tolist()

    if long_list:
        monkeypatch.setattr("torchpace.data.transfer.dataset_pickler.LONG_LIST", 20)
    assert_identical(three_epochs(torchpace.DataLoader), three_epochs(data.DataLoader))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_spawned_workers_map_one_copy_of_an_array(pickling_context):
    dataset = toys.Calls(toys.pid, 2)
    dataset.array = np.ones(1 << 20)
    options = {"persistent_workers": True, "multiprocessing_context": pickling_context}
    loader = torchpace.DataLoader(dataset, None, num_workers=2, **options)
    files = [
        {
            file.stat().st_ino
            for file in Path(f"/proc/{pid}/fd").iterdir()
            if "memfd:torchpace" in str(file.resolve()) and file.stat().st_size > 8 << 20
        }
        for pid in loader
    ]
    assert files[0] == files[1] and len(files[0]) == 1


def test_a_long_list_arrives_packed(pickling_context, monkeypatch):
    monkeypatch.setattr("torchpace.data.transfer.dataset_pickler.LONG_LIST", 100)
    items = [(torch.full((n % 3 + 1, 50), n), n) for n in range(300)]
    loader = torchpace.DataLoader(
        toys.Describing(items), None, num_workers=1, multiprocessing_context=pickling_context
    )
    for (tensor, label, saved_bytes, is_list, kind), item in zip(loader, items, strict=True):
        assert torch.equal(tensor, item[0]) and label == item[1]
        assert saved_bytes < 3000 and is_list and kind == "PackedList"


def test_what_the_user_shares_stays_shared(pickling_context):
    dataset = toys.Editing([torch.zeros(1).share_memory_()] * 2)
    dataset.lock, dataset.counter = pickling_context.Lock(), pickling_context.Value("i")
    dataset.array, dataset.raw = np.arange(5000), pickling_context.RawValue("i")
    loader = torchpace.DataLoader(
        dataset, num_workers=2, sampler=[0], multiprocessing_context=pickling_context
    )
    assert len(list(loader)) == 1 and dataset.items[0] == 1


def test_batches_that_are_kept_are_never_overwritten():
    loader = torchpace.DataLoader(toys.Calls(toys.large, 60), 6, num_workers=1)
    rows = [batch[1] for number, batch in enumerate(loader) if number % 2]
    arrays = [batch.numpy()[0] for batch in loader]
    assert [row.unique().item() for row in rows] == list(range(7, 60, 12))
    assert [np.unique(array).item() for array in arrays] == list(range(0, 60, 6))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("batch_size", [1, 6], ids=["in the pickle", "in shared memory"])
def test_a_batch_that_only_a_forked_child_holds_is_never_overwritten(batch_size):
    def check(batch):
        epoch_ended.wait()
        sys.exit(int(batch.numpy()[0].any()))

    epoch_ended = multiprocessing.Event()
    batches = iter(torchpace.DataLoader(toys.Calls(toys.large, 60), batch_size, num_workers=1))
    child = multiprocessing.get_context("fork").Process(target=check, args=(next(batches),))
    child.start()
    collections.deque(batches, 0)
    epoch_ended.set()
    child.join()
    assert child.exitcode == 0


def test_any_value_crosses_from_a_worker():
    from torchvision import tv_tensors

    boxes = tv_tensors.BoundingBoxes([[0, 0, 1, 1]], format="XYXY", canvas_size=(4, 4))
    values = [
        torch.randn(100, 300).t(),
        torch.randn(100, 300)[:, ::2],
        torch.ones(3, dtype=torch.bfloat16),
        torch.tensor(True),
        torch.empty(0, 2),
        torch.eye(3).to_sparse(),
        np.arange(30_000),
        boxes,
    ]
    loader = torchpace.DataLoader(toys.Items([values]), num_workers=1, collate_fn=list)
    [[received]] = loader
    torch.testing.assert_close(received, values, rtol=0, atol=0)
    assert received[0].stride() == values[0].stride()
    assert received[-1].canvas_size == (4, 4)


def test_iterators_are_independent():
    loader = torchpace.DataLoader(toys.Calls(int), None, num_workers=1)
    assert list(zip(loader, loader)) == [(number, number) for number in range(12)]
    for copied in (copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))):
        assert list(copied) == list(range(12))


def test_out_of_order_batches_do_not_wait_for_a_slow_one():
    others_delivered = threading.Event()
    dataset = toys.Calls(lambda index: index if index else others_delivered.wait(20) - 1, 6)
    batches = iter(
        torchpace.DataLoader(dataset, None, num_workers=2, workers="threads", in_order=False)
    )
    assert [next(batches) for _ in range(5)] == [1, 2, 3, 4, 5]
    others_delivered.set()
    assert list(batches) == [0]


@pytest.mark.parametrize("where", [{}, {"num_workers": 2}], ids=str)
def test_a_stream_is_read_once_and_transformed(where):
    loader = torchpace.DataLoader(toys.Counting(), 3, batch_transform=torch.neg, **where)
    assert sorted(torch.cat(list(loader)).flatten().tolist()) == list(range(-9, 1))


@pytest.mark.parametrize("where", EVERYWHERE, ids=str)
@pytest.mark.from_torch("2.7")
def test_pinning(where, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda index: None)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self, *_: -self)
    loader = torchpace.DataLoader(toys.Calls(int), 2, pin_memory=True, **where)
    assert torch.equal(torch.cat(list(loader)), -torch.arange(12))


@pytest.mark.cuda
@pytest.mark.parametrize("where", EVERYWHERE, ids=str)
def test_real_pinning(where):
    loader = torchpace.DataLoader(toys.Calls(int), 2, pin_memory=True, **where)
    assert all(batch.is_pinned() for batch in loader)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"workers": 4}, ValueError, "A count goes in num_workers"),
        ({"num_workers": -1}, ValueError, "non-negative"),
        ({"shuffle": True, "sampler": [0]}, ValueError, "mutually exclusive"),
        ({"batch_transform": "flip"}, TypeError, "must be callable"),
        ({"batch_transform": len, "num_workers": 0}, TypeError, "must return a tensor"),
        ({"num_workers": 0, "timeout": 1}, AssertionError, "requires timeout == 0"),
    ],
)
def test_bad_options(options, error, words):
    with pytest.raises(error, match=words):
        list(torchpace.DataLoader(NUMBERS, **options))
