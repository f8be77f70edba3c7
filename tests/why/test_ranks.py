"""One report for all ranks: under torchrun, and across two hosts."""

import subprocess
import sys

from tests.namespaces import two_hosts  # noqa: F401
from torchpace.rules.engine.diagnosis import diagnose

UNEVEN = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
for _ in range(40):
    time.sleep(0.05 * dist.get_rank())
    model(torch.randn(16, 8)).sum().backward()
dist.destroy_process_group()
"""


def check_both_ranks(job):
    waiter, straggler = job.ranks
    assert (waiter.name, straggler.name) == ("rank 0", "rank 1")
    assert waiter.communicating_s > straggler.communicating_s
    assert job.steps.samples_per_s > 1.5 * waiter.steps.samples_per_s
    (found,) = [found for found in diagnose(job) if found.rule == "straggler"]
    assert "rank 1" in found.summary and found.line == 5


def test_torchrun(script, torchpace_cli, recorded):
    torchrun = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    done = torchpace_cli("why", "-m", *torchrun, "--nproc-per-node=2", script(UNEVEN))
    assert "rank 1" in done.stderr
    check_both_ranks(recorded())


def test_two_hosts_merge_by_folder(script, tmp_path, recorded, two_hosts):  # noqa: F811
    why = [sys.executable, "-m", "torchpace", "why", script(UNEVEN)]
    group = [f"MASTER_ADDR={two_hosts[0].address}", "MASTER_PORT=29500", "WORLD_SIZE=2"]
    launchers = [
        subprocess.Popen(host.command("env", *group, f"RANK={rank}", *why), cwd=tmp_path)
        for rank, host in enumerate(two_hosts)
    ]
    assert [launcher.wait() for launcher in launchers] == [0, 0]
    job = recorded()
    assert len(job.recording.folders) == 2
    check_both_ranks(job)
