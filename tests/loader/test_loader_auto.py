"""How `workers="auto"` chooses."""

import logging
import os
import re
import sqlite3
import sys
import threading
from contextlib import closing

import numpy as np
import pytest
import torch
from torch.utils import data

import torchpace
from tests.loader import toys
from torchpace.data.loading import autoscaler as pacing
from torchpace.data.loading import obstacles
from torchpace.data.loading.reach import Reach
from torchpace.data.loading.snapshot import Snapshot

forks = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")


@pytest.mark.parametrize(
    ("cores", "wall_s", "cpu_s", "step_s", "idle", "wanted"),
    [
        (8, 1e-4, 1e-4, 0.0, 8, 0),  # cheaper than a hand-over
        (8, 0.05, 0.05, 0.0, 8, 8),
        (8, 0.05, 0.05, 0.04, 8, 2),  # the step hides most of it
        (1, 0.05, 0.05, 0.01, 0, 0),
        (2, 0.05, 0.005, 0.0, 2, 20),  # it waits on a disk
        (2, 0.05, 0.005, 0.0, 0, 2),  # it waits for a core
    ],
)
def test_the_count_follows_the_cost(cores, wall_s, cpu_s, step_s, idle, wanted):
    pacer = pacing.WorkerAutoscaler(cores)
    pacer.idle_cores = lambda: idle
    for _ in range(10):
        pacer.note_batch(wall_s, cpu_s)
        pacer.note_step(step_s)
    assert pacer.wanted("processes", 1) == wanted


@forks
def test_cheap_code_moves_here_and_costly_code_to_processes(monkeypatch):
    monkeypatch.setattr("torchpace.data.loading.iterator._ADJUST_EVERY_S", 0)
    monkeypatch.setattr("torchpace.data.loading.crew.cores_for_loading", lambda: 2)
    monkeypatch.setitem(pacing.HAND_OVER_S, "processes", 1e3)
    dataset = toys.Calls(toys.pid, 100)
    loader = torchpace.DataLoader(dataset, None)
    assert list(loader)[-1] == os.getpid() and loader.plan == "no workers"
    monkeypatch.setitem(pacing.HAND_OVER_S, "processes", 1e-9)
    dataset.function = toys.slow_pid
    assert (list(loader) + list(loader))[-1] != os.getpid() and "process" in loader.plan


def test_an_open_file_is_never_shared_between_workers(tmp_path):
    (tmp_path / "rows").write_bytes(bytes(range(12)))
    with open(tmp_path / "rows", "rb", buffering=0) as file:
        loader = torchpace.DataLoader(toys.Calls(lambda at: (file.seek(at), file.read(1)[0])[1]), 3)
        assert torch.cat(list(loader)).tolist() == list(range(12))
    assert "FileIO" in loader.plan


@forks
def test_code_that_fails_only_in_a_worker_runs_here():
    def needs_the_parent(index):
        assert data.get_worker_info() is None
        return index

    loader = torchpace.DataLoader(toys.Calls(needs_the_parent), None)
    assert list(loader) == list(loader) == list(range(12))
    assert loader.plan == "no workers: the dataset fails in a worker"


def test_ordinary_holdings_are_no_obstacle(tmp_path):
    import pandas
    from torchvision import transforms

    frame = pandas.DataFrame({"path": ["a", "b"], "label": [0, 1]})
    frame.set_index("path").loc["a"]
    holdings = [frame, logging.getLogger(), re.compile("a"), threading.Lock(), tmp_path, np.ones(2)]
    holdings += [transforms.RandomRotation(3), torch.nn.Linear(2, 2), sys.__stderr__, {1: 2}.keys()]
    assert obstacles.obstacle_to_processes(Reach(toys.Items(holdings)), "fork") == ""


def test_archives_and_connections_are_obstacles(tmp_path):
    np.savez(tmp_path / "rows.npz", rows=np.arange(3))
    with np.load(tmp_path / "rows.npz") as archive, closing(sqlite3.connect(":memory:")) as rows:
        for holding in (archive, rows, (row for row in "ab")):
            assert "cannot share" in obstacles.obstacle_to_processes(Reach([holding]), "fork")


def test_reading_a_data_frame_is_no_change_but_writing_is():
    import pandas

    frame = pandas.DataFrame({"path": ["a", "b"], "label": [0, 1]})
    snapshot = Snapshot(Reach([frame, torch.nn.LazyLinear(2)]))
    rows = frame.iloc[0], frame["path"][1], frame.loc[1, "label"]
    assert rows and not snapshot.changed()
    frame.loc[1, "label"] = 5
    assert snapshot.changed()


@pytest.mark.parametrize(
    ("source", "guarded"),
    [
        ("answer = ask()", False),
        ("if __name__ == '__main__':\n    answer = ask()", True),
        ("answer = ask()\nif __name__ == '__main__':\n    pass", False),
    ],
)
def test_spawn_needs_the_main_guard(source, guarded, tmp_path, monkeypatch):
    path = tmp_path / "train.py"
    path.write_text(source)
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(path), raising=False)
    monkeypatch.setattr(threading, "main_thread", threading.current_thread)
    names = {"__name__": "__main__", "ask": obstacles._main_is_guarded}
    exec(compile(source, str(path), "exec"), names)
    assert names["answer"] == guarded


def test_workers_that_nobody_asked_for_see_the_scripts_globals(pickling_context, monkeypatch):
    monkeypatch.setattr("multiprocessing.get_context", lambda method: pickling_context)
    monkeypatch.setattr(obstacles, "_main_is_guarded", lambda: True)
    monkeypatch.setattr(toys, "setting", 7)
    [(setting, pid)] = torchpace.DataLoader(toys.Calls(toys.read_setting, 1), None, timeout=60)
    assert setting == 7 and pid != os.getpid()


def test_keys_that_cannot_be_pickled_stay_here():
    loader = torchpace.DataLoader(toys.Calls(lambda key: key()), None, sampler=[lambda: 3])
    assert list(loader) == [3]
