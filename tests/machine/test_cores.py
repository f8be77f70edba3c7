import os

import pytest

from torchpace.machine import cores

V1, V2 = "sys/fs/cgroup/cpu", "sys/fs/cgroup"


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({}, None),
        ({f"{V2}/cpu.max": "max 100000\n"}, None),
        ({f"{V2}/cpu.max": "150000 100000\n"}, 1.5),  # no /proc
        ({f"{V2}/cpu.max": "50000 100000\n", "proc/self/cgroup": "0::/../other\n"}, 0.5),
        (
            {
                "proc/self/cgroup": "0::/jobs/job:7\n",
                f"{V2}/jobs/cpu.max": "300000 100000\n",
                f"{V2}/jobs/job:7/cpu.max": "800000 100000\n",
            },
            3,
        ),
        ({f"{V1}/cpu.cfs_quota_us": "-1\n", f"{V1}/cpu.cfs_period_us": "100000\n"}, None),
        (
            {
                "proc/self/cgroup": "3:cpuset:/\n2:cpu,cpuacct:/docker/a\n",
                f"{V1}/docker/a/cpu.cfs_quota_us": "100000\n",
                f"{V1}/docker/a/cpu.cfs_period_us": "25000\n",
            },
            4,
        ),
    ],
)
def test_the_quota_is_the_tightest_above_us(described, files, quota):
    assert cores.cpu_quota(described(files)) == quota


@pytest.mark.parametrize(
    ("quota", "available"), [(None, 8), (0.5, 1), (2.5, 2), (3.99, 4), (99, 8)]
)
def test_available_cores_keep_within_affinity_and_quota(monkeypatch, quota, available):
    monkeypatch.setattr(cores, "allowed_cpus", lambda: list(range(8)))
    monkeypatch.setattr(cores, "cpu_quota", lambda: quota)
    assert cores.available_cores() == available


def test_a_system_without_affinity_allows_every_cpu(monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    assert cores.allowed_cpus() == list(range(os.cpu_count()))
