import gc
import os
import sys

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader

from tests.loader import toys
from torchpace.data.transfer import packing
from torchpace.data.transfer.blocks import shared_blocks

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and /dev/shm")


def assorted_tensors():
    whole, outside = torch.arange(12.0).view(3, 4).clone(), torch.arange(6.0)
    with torch.inference_mode():
        inferred = torch.ones(2, 3)[1]
    tensors = {f"plain {number}": torch.full((number + 1, 3), number) for number in range(40)}
    return outside, tensors | {
        "again": tensors["plain 0"],
        "whole": whole,
        "row": whole[1],
        "view": torch.arange(6.0).view(2, 3).t(),
        "held outside": outside[2:4],
        "expanded": torch.ones(1).expand(5),
        "channels last": torch.ones(1, 2, 3, 4).contiguous(memory_format=torch.channels_last),
        "scalar": torch.tensor(3),
        "empty": torch.empty(0, 2),
        "bfloat16": torch.ones(3, dtype=torch.bfloat16),
        "bool": torch.tensor([True, False]),
        "from numpy": torch.from_numpy(np.arange(5)),
        "large": torch.arange(5000.0),
        "inferred": inferred,
        "shared": torch.ones(2).share_memory_(),
        "needs gradient": torch.ones(2, requires_grad=True),
        "parameter": torch.nn.Parameter(torch.ones(2)),
        "sparse": torch.eye(2).to_sparse(),
    }


def what_a_process_sees(context):
    outside, tensors = assorted_tensors()
    ours, theirs = context.Pipe()
    process = context.Process(target=toys.inspect_and_edit, args=(tensors, theirs))
    process.start()
    theirs.close()
    report, sent_back = ours.recv()
    ours.send(None)
    process.join()
    sent_back += 7
    report["shared"] = tensors["plain 3"].is_shared()
    report["parent"] = {name: tensor.to_dense().tolist() for name, tensor in tensors.items()}
    return report, outside.tolist()


@pytest.fixture(scope="module")
def stock_report(pickling_context):
    return what_a_process_sees(pickling_context)


@pytest.mark.parametrize("older_torch", [False, True])
def test_layout_aliasing_and_edits_are_as_in_stock_torch(
    older_torch, sped_up, pickling_context, stock_report, monkeypatch
):
    if older_torch:
        monkeypatch.setattr(packing, "_CAN_REPOINT_STORAGES", False)
    with sped_up("packed-transfer") as ledger:
        assert what_a_process_sees(pickling_context) == stock_report
    assert ledger.details("applied")


@linux_only
def test_thousands_of_items_take_a_few_files_once(sped_up, pickling_context):
    items = [(torch.full((4, 4), float(number)), number) for number in range(5000)]
    loader = DataLoader(
        toys.Describing(items),
        10,
        sampler=range(0, 5000, 100),
        num_workers=2,
        multiprocessing_context=pickling_context,
    )
    gc.collect()
    files, blocks = psutil.Process().num_fds(), len(shared_blocks())
    with sped_up("packed-transfer"):
        for _ in range(2):
            for images, labels, saved_bytes, _, kinds in loader:
                assert torch.equal(images[:, 0, 0], labels.float())
                assert saved_bytes.max() < 2000
                assert set(kinds) == {"list"}
    assert psutil.Process().num_fds() < files + 30
    assert len(shared_blocks()) == blocks + 1
    del items, loader
    gc.collect()
    assert len(shared_blocks()) == blocks


def test_a_large_parcel_follows_a_really_spawned_worker(script, torchpace_cli):
    source = """
    import torch
    if __name__ == "__main__":
        items = [torch.full((2,), number) for number in range(12_000)]
        loader = torch.utils.data.DataLoader(
            items, 4000, num_workers=1, multiprocessing_context="spawn"
        )
        print(sum(batch.sum().item() for batch in loader), items[-1].is_shared())
    """
    done = torchpace_cli("run", script(source))
    assert done.stdout == f"{2 * sum(range(12_000))} True\n"
    assert "applied    packed-transfer" in done.stderr


def test_workers_keep_their_random_streams(sped_up, pickling_context):
    def draws():
        dataset = toys.Calls(toys.global_draws)
        dataset.ballast = [torch.zeros(1) for _ in range(40)]
        torch.manual_seed(0)
        loader = DataLoader(dataset, 24, num_workers=1, multiprocessing_context=pickling_context)
        return next(iter(loader)).tolist(), torch.rand(1).item()

    stock = draws()
    with sped_up("packed-transfer"):
        assert draws() == stock


def test_without_memfd_a_nameless_file_serves(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    table = packing.pack([torch.full((3,), number) for number in range(5)])
    assert table.tensor(4).tolist() == [4, 4, 4]


@pytest.fixture
def sharing_strategy():
    before = torch.multiprocessing.get_sharing_strategy()
    yield torch.multiprocessing.set_sharing_strategy
    torch.multiprocessing.set_sharing_strategy(before)


@pytest.mark.parametrize(
    "parents_strategy", sorted(torch.multiprocessing.get_all_sharing_strategies())
)
def test_a_child_may_send_its_tensors_back_and_exit(
    parents_strategy, sped_up, pickling_context, sharing_strategy
):
    def result():
        tensors, results = [torch.full((2,), n) for n in range(40)], pickling_context.SimpleQueue()
        child = pickling_context.Process(target=toys.send_back_by_file, args=(tensors, results))
        child.start()
        child.join()
        received = results.get()
        received[3] += 100
        return [torch.stack(each).tolist() for each in (tensors, received)]

    sharing_strategy(parents_strategy)
    stock = result()
    with sped_up("packed-transfer") as log:
        assert result() == stock
    assert log.details("applied")


@linux_only
def test_a_change_of_strategy_moves_tensors_to_new_blocks(sharing_strategy):
    tensors = [torch.full((3,), number) for number in range(5)]
    packing.pack(tensors)
    sharing_strategy("file_system")
    table = packing.pack(tensors)
    assert [block.strategy for block in table.blocks] == ["file_system"]
    table.tensor(4).add_(1)
    assert tensors[4].tolist() == [5, 5, 5]
