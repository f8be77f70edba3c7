import os

import psutil
import pytest

from torchpace.machine import allocation, cores


@pytest.mark.parametrize(
    ("allowed", "quota", "variables", "share"),
    [
        (32, None, {}, (1, 16, 32)),
        (32, 6.5, {}, (1, 6, 6)),
        (32, None, {"LOCAL_WORLD_SIZE": "4"}, (4, 4, 8)),
        (8, None, {"LOCAL_WORLD_SIZE": "4"}, (4, 4, 8)),  # pinned already
        (32, 8, {"LOCAL_WORLD_SIZE": "4"}, (4, 2, 2)),
        (32, None, {"LOCAL_WORLD_SIZE": "64"}, (64, 1, 1)),
        (32, None, {"LOCAL_WORLD_SIZE": "0"}, (1, 16, 32)),
        (32, None, {"LOCAL_WORLD_SIZE": "4", allocation.VARIABLE: "8,2,4"}, (8, 2, 4)),
        (2, None, {allocation.VARIABLE: "2,8,16"}, (2, 1, 2)),
    ],
)
def test_a_share_of_16_cores_with_two_threads_each(monkeypatch, allowed, quota, variables, share):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    monkeypatch.setattr(cores, "cpu_quota", lambda: quota)
    monkeypatch.setattr(allocation, "allowed_cpus", lambda: range(allowed))
    monkeypatch.setattr(allocation, "physical_cores", lambda cpus: len(cpus) // 2)
    assert allocation.own_allocation() == share


def test_hardware_threads_of_one_core_count_once(described):
    name = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    root = described({name.format(cpu): f"{cpu % 4},{cpu % 4 + 4}\n" for cpu in range(8)})
    assert cores.physical_cores(range(8), root) == 4
    assert cores.physical_cores([0, 4, 1], root) == 2


def test_without_sysfs_cores_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 4)
    assert [cores.physical_cores(range(count), tmp_path) for count in (8, 4, 1)] == [4, 2, 1]
