"""`thread-budget`, through `torchpace run`."""

import json
import os
import sys
from pathlib import Path
from subprocess import PIPE, Popen

import pytest
import torch

from torchpace.machine.allocation import own_allocation

CORES = own_allocation().cores
HALF = CORES // 2

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not HALF, reason="needs fork and two cores"
)

REPORTING = """
import json, os, subprocess, sys
import torch
import torch.multiprocessing as mp

def report(name):
    os.write(1, json.dumps([name, torch.get_num_threads()]).encode() + b"\\n")
"""


@pytest.fixture
def reports(script, torchpace_cli, monkeypatch):
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)

    def run(source, *words, **options):
        script(REPORTING, "reporting.py")
        done = torchpace_cli("run", *words, script(source), **options)
        found = {"summary": done.stderr}
        for name, threads in sorted(map(json.loads, done.stdout.splitlines())):
            found.setdefault(name, []).append(threads)
        return found

    return run


def test_processes_share_the_cores_however_they_start(reports):
    found = reports("""
        from concurrent.futures import ProcessPoolExecutor
        from reporting import *

        def side_by_side(work, *arguments, size=2, method="fork"):
            start = mp.get_context(method).Process
            processes = [start(target=work, args=arguments) for _ in range(size)]
            for process in processes:
                process.start()
            for process in processes:
                process.join()

        def rank(_):
            report("spawn")
            side_by_side(report, "child of a rank", size=1)

        def chooses(threads):
            torch.set_num_threads(threads)
            report("chose")

        if __name__ == "__main__":
            mp.set_start_method("fork")
            mp.spawn(rank, nprocs=2)
            side_by_side(report, "fork")
            side_by_side(report, "fork server", method="forkserver")
            side_by_side(report, "crowd", size=os.cpu_count() + 1)
            side_by_side(chooses, 3)
            side_by_side(report, "alone", size=1)
            with mp.Pool(2) as pool:
                pool.apply(report, ["pool"])
            with ProcessPoolExecutor(2) as pool:
                pool.submit(report, "executor").result()
            list(torch.utils.data.DataLoader(["loader"], None, collate_fn=report, num_workers=2))
            report("parent")
            torch.set_num_threads(3)
            side_by_side(report, "parent chose")
    """)
    assert found["spawn"] == found["fork"] == found["fork server"] == [HALF] * 2
    assert found["pool"] == found["executor"] == [HALF]
    assert found["crowd"] == [1] * (os.cpu_count() + 1)
    assert found["chose"] == [3] * 2 and found["loader"] == [1]
    assert found["alone"] == found["parent"] == [CORES]
    assert found["child of a rank"] == [HALF] * 2
    if not Path(sys.prefix, "conda-meta").exists():  # its libomp forgets the count in a fork
        assert found["parent chose"] == [3] * 2
    assert "applied    thread-budget" in found["summary"]
    assert "thread-budget: the script sets its own threads" in found["summary"]


def test_torchrun_ranks_get_their_share(reports):
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    source = "from reporting import *; report('rank ' + os.environ['TORCHPACE_CPUS'])"
    found = reports(source, *torchrun, "--nproc-per-node=2", env={"CUDA_VISIBLE_DEVICES": ""})
    assert found[f"rank {own_allocation().divided(2).exported()}"] == [HALF] * 2


def test_exact_keeps_the_thread_count(reports):
    source = """
        from reporting import *
        mp.start_processes(lambda _: report("worker"), nprocs=2, start_method="fork")
        report("parent")
    """
    found = reports(source, "--exact")
    assert found["worker"] == found["parent"] * 2


def test_python_children_get_their_share_and_keep_the_environment_they_were_given(sped_up):
    shows = "import os; print(*map(os.getenv, ['SWEEP', 'TORCHPACE_CPUS']))"
    jobs, before = [], dict(os.environ)
    with sped_up("thread-budget"):
        for setting, given in (("a", None), ("b", None), ("c", {"SWEEP": "given"})):
            os.putenv("SWEEP", setting)
            jobs.append(Popen([sys.executable, "-c", shows], env=given, stdout=PIPE, text=True))
    os.unsetenv("SWEEP")
    third = own_allocation().divided(3).exported()
    assert [job.communicate()[0].split() for job in jobs] == [
        [setting, third] for setting in ("a", "b", "given")
    ]
    assert os.environ == before


def test_a_quota_limits_a_lone_process(sped_up, monkeypatch):
    monkeypatch.setattr("torchpace.machine.cores.cpu_quota", lambda: 1.5)
    monkeypatch.setattr("torchpace.machine.threads._limit_blas", lambda threads: None)
    monkeypatch.setattr(os, "environ", {})
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(2)
        with sped_up("thread-budget"):
            assert torch.get_num_threads() == 1
    finally:
        torch.set_num_threads(before)
