import os
import sys

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchpace.machine.topology import Core, divide, physical_cores


def server(sockets, cores_each, interleaved=False):
    """Linux's files for a machine with SMT, where core n has CPUs n and n + cores."""
    cores, files = sockets * cores_each, {}
    for node in range(sockets):
        own = range(node, cores, sockets) if interleaved else range(cores)[node * cores_each :]
        own = own[:cores_each]
        spans = ",".join(f"{core},{core + cores}" for core in own)
        if not interleaved:
            spans = f"{own[0]}-{own[-1]},{own[0] + cores}-{own[-1] + cores}"
        files[f"sys/devices/system/node/node{node}/cpulist"] = spans + "\n"
    for cpu in range(2 * cores):
        siblings = f"{cpu % cores},{cpu % cores + cores}\n"
        files[f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"] = siblings
    return files


def test_ranks_get_whole_cores_of_one_socket(described):
    cores = physical_cores(range(16), described(server(2, 4)))
    assert divide(cores, 4) == [[0, 1, 8, 9], [2, 3, 10, 11], [4, 5, 12, 13], [6, 7, 14, 15]]
    assert divide(cores, 3) == [[0, 1, 8, 9], [2, 3, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]]
    assert divide(cores, 9) == []


def test_sockets_that_number_their_cores_in_turn(described):
    cores = physical_cores(range(16), described(server(2, 4, interleaved=True)))
    assert divide(cores, 2) == [list(range(0, 16, 2)), list(range(1, 16, 2))]


def test_only_allowed_cpus_are_handed_out(described):
    cores = physical_cores([0, 8, 1, 14], described(server(2, 4)))
    assert divide(cores, 3) == [[0, 8], [1], [14]]


def test_cores_that_share_a_cache_stay_together(described):
    caches = {
        f"sys/devices/system/cpu/cpu{cpu}/cache/index3/shared_cpu_list": ["0,2,4,6", "1,3,5,7"][
            cpu % 2
        ]
        for cpu in range(8)
    }
    cores = physical_cores(range(8), described(server(1, 4) | caches))
    assert divide(cores, 2) == [[0, 2, 4, 6], [1, 3, 5, 7]]


def test_nobody_is_tied_to_slow_cores(described):
    root = described(server(1, 4) | {"sys/devices/cpu_atom/cpus": "2-3,6-7\n"})
    assert divide(physical_cores(range(8), root), 2) == []


@pytest.mark.parametrize(
    ("platform", "physical", "parts"),
    [("win32", 4, [[0, 1, 2, 3], [4, 5, 6, 7]]), ("win32", 6, []), ("darwin", 8, [])],
)
def test_without_sysfs_cores_are_counted(tmp_path, monkeypatch, platform, physical, parts):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: physical)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        cores = physical_cores(range(8), tmp_path)
    assert (len(cores), divide(cores, 2)) == (physical, parts)


@settings(max_examples=200)
@given(st.lists(st.integers(1, 48), min_size=1, max_size=8), st.data())
def test_any_machine_is_divided_fairly(node_sizes, data):
    nodes = [node for node, size in enumerate(node_sizes) for _ in range(size)]
    cores = [Core(node, 0, (2 * n, 2 * n + 1)) for n, node in enumerate(nodes)]
    processes = data.draw(st.integers(1, len(cores)))
    parts = divide(cores, processes)
    fair = len(cores) // processes
    assert len(parts) == processes
    assert sum(map(len, parts)) == len({cpu for part in parts for cpu in part})
    assert all(len(part) >= 2 * fair and {cpu ^ 1 for cpu in part} == set(part) for part in parts)
    if sum(size // fair for size in node_sizes) >= processes:
        assert all(len({nodes[cpu // 2] for cpu in part}) == 1 for part in parts)
