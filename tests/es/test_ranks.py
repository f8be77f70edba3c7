import contextlib
import os
import subprocess
import sys

import pytest
import torch

from tests.es import ranked
from tests.namespaces import two_hosts  # noqa: F401


def assert_same_as_one_process(folder):
    first, second = (torch.load(folder / f"rank{rank}.pt") for rank in range(2))
    assert (first["members"], second["members"]) == (4, 6)
    torch.testing.assert_close(first["result"], second["result"], rtol=0, atol=0)
    torch.testing.assert_close(first["result"], ranked.train(0)[1]["result"], rtol=1e-5, atol=1e-6)
    assert first["one pair"] == second["one pair"]
    for report in (first, second):
        assert "inputs or weights differ" in report["on other inputs"][0]
        assert report["on other settings"] == "every rank must have the same population"


def test_two_ranks_under_torchrun(python, tmp_path):
    launch = "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"
    python("-m", "torch.distributed.run", *launch, "--local-addr=127.0.0.1", ranked.__file__)
    assert_same_as_one_process(tmp_path)


@pytest.mark.timeout(120)
def test_two_network_namespaces(two_hosts, tmp_path):  # noqa: F811
    job = {"MASTER_ADDR": two_hosts[0].address, "MASTER_PORT": "29500", "WORLD_SIZE": "2"}
    with contextlib.ExitStack() as stack:
        processes = []
        for rank, host in enumerate(two_hosts):
            command = host.command(sys.executable, ranked.__file__)
            environment = {**os.environ, **job, "RANK": str(rank), "OMP_NUM_THREADS": "1"}
            processes.append(
                stack.enter_context(subprocess.Popen(command, cwd=tmp_path, env=environment))
            )
            stack.callback(processes[-1].kill)
        assert [process.wait() for process in processes] == [0, 0]
    assert_same_as_one_process(tmp_path)
