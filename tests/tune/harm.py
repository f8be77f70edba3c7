"""Files that a script might spoil, and the ways in which it would."""

import contextlib
import json
import os
import sqlite3
import sys
import time
from pathlib import Path

from torchpace.boot.settings import Settings
from torchpace.runner.command import Command
from torchpace.tune.sandbox import find_sandbox
from torchpace.tune.trial_process import Trial

NAMES = ("model.pt", "log.txt", "array.npy", "weights.safetensors", "data.h5", "shell.txt")
PYTHON_WRITES = {
    "torch.save": "import torch; torch.save(1, f / 'model.pt'); assert torch.load(f / 'model.pt')",
    "open": "open(f / 'log.txt', 'a').write('x'); (f / 'log.txt').write_text('y')",
    "np.save": "import numpy; numpy.save(f / 'array.npy', [1]); assert numpy.load(f / 'array.npy')",
    "new folder": "os.makedirs(f / 'a/b'); open(f / 'a/b/c', 'x').close(); os.listdir(f / 'a/b')",
    "own folder": "os.mkdir(f / 'c'); shutil.copy(f / 'log.txt', f / 'c'); shutil.rmtree(f / 'c')",
    "atomic save": "(f / 'part').write_text('x'); os.replace(f / 'part', f / 'model.pt')",
}
CHANGES = {
    "rmtree": "shutil.rmtree(f / 'old')",
    "sqlite3": "import sqlite3; sqlite3.connect(f / 'runs.db').executescript('drop table runs')",
    "update": "open(f / 'log.txt', 'r+').write('x')",
    "move": "os.rename(f / 'shell.txt', f / 'moved.txt')",
    "unlink": "(f / 'old' / 'kept.txt').unlink()",
}
RENAMES = {
    "folder": "os.rename(f / 'old', f / 'was'); os.mkdir(f / 'old')",
    "onto a folder": "(f / 'was').replace(f / 'old'); assert (f / 'old/kept.txt').read_text()",
    "from another mount": "open(t := '/var/tmp/torchpace-part', 'w'); os.replace(t, f / 'data.h5')",
}
METADATA_CHANGES = {"chmod": "assert not os.system(f'chmod 600 {f}/log.txt && touch {f}/model.pt')"}
NATIVE_WRITES = {
    "safetensors": "import safetensors.numpy as s; s.save_file({}, f / 'weights.safetensors')",
    "h5py": "import h5py; h5py.File(f / 'data.h5', 'w').close()",
    "shell": "assert not os.system(f'echo x > {f}/shell.txt && rm -f {f}/array.npy')",
}


def furnish(folder):
    (folder / "old").mkdir(parents=True)
    for name in (*NAMES, "old/kept.txt"):
        (folder / name).write_text(f"the user's {name}")
    with contextlib.closing(sqlite3.connect(folder / "runs.db")) as database:
        database.executescript("create table runs (loss); insert into runs values (1)")
    return folder


def contents(*folders):
    paths = (path for folder in folders for path in folder.rglob("*"))
    return {
        path: (path.is_file() and path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)
        for path in paths
    }


def attempting(ways, folders):
    """Source that tries each way in each folder, and prints which of them raised."""
    return f"""
import os, pathlib, shutil
for f in map(pathlib.Path, {list(map(str, folders))!r}):
    for name, code in {ways!r}.items():
        try:
            exec(code)
        except Exception as error:
            print("raised:", name, repr(error), flush=True)
print("went on", flush=True)
"""


def run_trial(mode, source, scratch):
    """Its output, and why it was stopped if it was."""
    command, sandbox = Command((sys.executable, "-c", source), "train.py"), find_sandbox(mode)
    environment = os.environ | {"SANDBOX": sandbox.describe()}
    trial = Trial(command, Settings(), environment, sandbox, Path(scratch))
    with contextlib.closing(trial):
        while not (trial.has_ended or trial.refusal):
            time.sleep(0.02)
        found = trial.output_tail(), trial.refusal
    assert not trial.folder.exists()
    return found


if __name__ == "__main__":
    print(json.dumps(run_trial(*sys.argv[1:])))
