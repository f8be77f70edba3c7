import sys

import pytest

from torchpace.runner.command import parse_command
from torchpace.tune.lab import Lab, Setup
from torchpace.tune.sandbox import find_sandbox
from torchpace.tune.trial import OUT_OF_MEMORY

RANKS = """
import tempfile, torch, torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

def train(rank, store):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}/store", rank=rank, world_size=2)
    model, data = torch.nn.Linear(4, 1), torch.ones(4000, 4)
    loader = DataLoader(data, 4, sampler=DistributedSampler(data))
    while True:
        for x in loader:
            if len(x) > 50:
                torch.empty(1 << 50)
            model(x).square().mean().backward()
            dist.all_reduce(model.weight.grad)

torch.multiprocessing.start_processes(train, (tempfile.mkdtemp(),), 2, start_method="fork")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks its ranks, to import torch once")
def test_ranks_are_timed_together_and_running_out_of_memory_is_only_a_result(tmp_path, script):
    command = parse_command([str(tmp_path / script(RANKS))])
    folders = [tmp_path / name for name in ("caches", "recording")]
    for folder in folders:
        folder.mkdir()
    lab = Lab(command, find_sandbox(), folders[0], 1000, 0.1, lambda progress: None)
    stock = lab.survey(folders[1])
    plans = [{"batch-size": {"from": 4, "to": size}} for size in (20, 100)]
    larger, too_large = lab.measure([Setup("larger", plan) for plan in plans])
    assert (stock.processes, stock.facts.epoch_steps, stock.losses[0][0]) == (2, 500, 4)
    assert (larger.processes, larger.facts.epoch_steps, larger.losses[0][0]) == (2, 100, 20)
    assert too_large.reason == OUT_OF_MEMORY
