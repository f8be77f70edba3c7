"""`thread-budget` and `placement`, through `torchpace run`."""

import json
import os
import sys
from pathlib import Path

import pytest

from torchpace.machine.cores import allowed_cpus, available_cores
from torchpace.machine.topology import divide, physical_cores

CPUS = allowed_cpus()
CORES = physical_cores(CPUS)
HALVES = divide(CORES, 2)
HALF = len(CORES) // 2

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not HALVES or available_cores() < len(CPUS),
    reason="needs Linux with two equal cores and no quota",
)

REPORTING = """
import json, os, subprocess, sys
import torch
import torch.multiprocessing as mp

def report(name):
    torch.ones(1 << 17).exp()
    cpus = os.sched_getaffinity(0)
    os.write(1, json.dumps([name, torch.get_num_threads(), sorted(cpus)]).encode() + b"\\n")
"""


@pytest.fixture
def reports(script, torchpace_cli, monkeypatch):
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)

    def run(source, *words, **options):
        script(REPORTING, "reporting.py")
        done = torchpace_cli("run", *words, script(source), **options)
        found = {"summary": done.stderr}
        for name, *state in sorted(map(json.loads, done.stdout.splitlines())):
            found.setdefault(name, []).append(tuple(state))
        return found

    return run


def test_processes_share_the_cores_however_they_start(reports, script):
    script("import os\ndef count():\n    return len(os.sched_getaffinity(0))", "counting.py")
    found = reports("""
        from concurrent.futures import ProcessPoolExecutor
        from reporting import *
        from counting import count
        import functools, torchpace

        Loader = functools.partial(torchpace.DataLoader, workers="processes")

        def side_by_side(work, *arguments, size=2):
            processes = [mp.Process(target=work, args=arguments) for _ in range(size)]
            for process in processes:
                process.start()
            for process in processes:
                process.join()

        def rank(_):
            report("spawn")
            torch.multiprocessing.set_start_method("fork", force=True)
            torch.set_num_threads(1)
            side_by_side(report, "child of a rank", size=1)
            report(f"counts {count()}")

        def chooses(threads):
            torch.set_num_threads(threads)
            report("chose")

        if __name__ == "__main__":
            mp.set_start_method("fork")
            mp.spawn(rank, nprocs=2)
            side_by_side(report, "fork")
            side_by_side(report, "crowd", size=count() + 1)
            side_by_side(chooses, count() + 1)
            side_by_side(report, "alone", size=1)
            with mp.Pool(2) as pool:
                pool.apply(report, ["pool"])
            with ProcessPoolExecutor(2) as pool:
                pool.submit(report, "executor").result()
            for epoch in range(2):
                for loader in (torch.utils.data.DataLoader, Loader):
                    list(loader(["loader"], batch_size=None, collate_fn=report, num_workers=1))
            report("parent")
    """)
    halves = [(HALF, cpus) for cpus in HALVES]
    assert found["spawn"] == halves
    assert found["fork"][0][0] == HALF and set(map(str, found["fork"])) <= set(map(str, halves))
    assert found["pool"][0] in halves and found["executor"][0] in halves
    assert found["crowd"] == [(1, CPUS)] * (len(CPUS) + 1)
    assert found["chose"] == [(len(CPUS) + 1, CPUS)] * 2
    assert found["loader"] == [(1, CPUS)] * 4
    assert found["alone"] == found["parent"] and found["parent"][0][1] == CPUS
    threads_survive_fork = not Path(sys.prefix, "conda-meta").exists()  # its libomp forgets them
    assert found["child of a rank"] == [(1 if threads_survive_fork else len(CORES), CPUS)] * 2
    assert found[f"counts {len(CPUS)}"] == [(1, cpus) for cpus in HALVES]
    assert "applied    placement" in found["summary"]
    assert "applied    thread-budget" in found["summary"]


def test_torchrun_ranks_get_their_own_cores(reports):
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    source, no_gpus = "from reporting import *; report('rank')", {"CUDA_VISIBLE_DEVICES": ""}
    found = reports(source, *torchrun, "--nproc-per-node=2", env=no_gpus)
    assert found["rank"] == [(HALF, cpus) for cpus in HALVES]


FORKS_TWO = """
    from reporting import *

    def work(rank):
        {first}
        report("worker")

    {before}
    mp.start_processes(work, nprocs=2, start_method="fork")
    report("parent")
"""


def test_the_scripts_own_threads_and_affinity_stand(reports):
    own_cpu = "os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[-1]])"
    found = reports(FORKS_TWO.format(before="torch.set_num_threads(2)", first=own_cpu))
    assert found["worker"] == [(2, CPUS[-1:])] * 2
    assert "placement: the script sets its own affinity" in found["summary"]
    assert "thread-budget: the script sets its own threads" in found["summary"]


def test_exact_keeps_the_thread_count(reports):
    found = reports(FORKS_TWO.format(before="", first=""), "--exact")
    assert [threads for threads, _ in found["worker"]] == [found["parent"][0][0]] * 2


def test_a_quota_limits_a_lone_process(sped_up, monkeypatch):
    import torch

    monkeypatch.setattr("torchpace.machine.cores.cpu_quota", lambda: 1.5)
    monkeypatch.setattr("torchpace.speedups.thread_budget._limit_blas", lambda threads: None)
    monkeypatch.setattr(os, "environ", {})
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(2)
        with sped_up("thread-budget"):
            assert torch.get_num_threads() == 1
    finally:
        torch.set_num_threads(before)
