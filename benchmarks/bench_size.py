"""Time and memory at two sizes: `size [steps | days | processes | ranks]`."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from benchmarks.pairs import ROOT, TORCHPACE
from benchmarks.results import record
from torchpace.probe import recorder, timeline
from torchpace.recording.schema import OPTIMIZER
from torchpace.runner.launch_log import LaunchLog

RANK = ROOT.parent / "shared/traces/param/dlrm_8rank"
STEPS = """
import sys, psutil, torch
model = torch.nn.Linear(4, 1, bias=False)
optimizer, inputs = torch.optim.SGD(model.parameters(), lr=0), torch.ones(4)
for step in range(int(sys.argv[1])):
    model(inputs).backward()
    optimizer.step()
    if step == 10_000:
        early = psutil.Process().memory_info().rss
print(f"the script grew by {(psutil.Process().memory_info().rss - early) / 1e6:.1f} MB")
"""
PROCESSES = """
import multiprocessing, sys, torch
torch.set_num_threads(1)
model = torch.nn.Linear(64, 64)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
def train():
    for _ in range(500):
        model(torch.ones(8, 64)).sum().backward()
        optimizer.step()
for _ in range(int(sys.argv[1])):
    multiprocessing.get_context("fork").Process(target=train).start()
"""


def cost(*words):
    """Of the command, with the peak memory of its largest process."""
    began = time.perf_counter()
    child = subprocess.Popen([*TORCHPACE, *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB"


def viewed(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".html"]
    stored = sum(path.stat().st_size for path in files)
    page = folder.with_suffix(".html")
    return {
        "On disk": f"{stored / 1e6:.2f} MB",
        "`view`": cost("view", "--no-open", "--html", page, folder),
    }


def watched(scratch, source, count, unit):
    script, out = scratch / "job.py", scratch / str(count)
    script.write_text(source)
    began = time.perf_counter()
    command = [*TORCHPACE, "why", "--out", out, script, str(count)]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    took = "; ".join(filter(None, [f"{time.perf_counter() - began:.1f} s", said]))
    record("size", f"{count:,} {unit}", {**viewed(out), "The script under `why`": took})


def steps(scratch):
    for count in (100_000, 1_000_000):
        watched(scratch, STEPS, count, "steps")


def processes(scratch):
    for count in (8, 64):
        watched(scratch, PROCESSES, count, "processes")


def days(scratch):
    """The real recorder on a simulated clock, with 5,000 stacks that are all equally likely."""
    for length in (3, 30):
        clock = mock.Mock(now=0.0)
        log = LaunchLog(scratch / str(length), "train.py", [])
        with (
            mock.patch.object(timeline, "perf_counter", lambda clock=clock: clock.now),
            mock.patch.object(recorder, "perf_counter", lambda clock=clock: clock.now),
            mock.patch("_thread.start_new_thread"),
        ):
            probe = recorder.Recorder(str(log.folder))
            probe.start()
            places = [[("torch", f"f{n}", 0), (__file__, "main", 1 + n % 50)] for n in range(5000)]
            nodes = [probe._tree.node(stack) for stack in places]
            while clock.now < length * 86_400:
                step_s = max(1, clock.now / 400)  # steps and samples stretch, to keep this short
                count = min(int(10 * step_s), 1000)
                for node in random.choices(nodes, k=count):
                    probe.timeline.samples.append((clock.now, node, step_s / count, False, True))
                clock.now += step_s
                probe.mark(OPTIMIZER)
                probe.flush()
            probe.finish()
        log.close(0)
        record("size", f"{length} days", viewed(log.folder))


def ranks(scratch):
    """The public 8-rank trace, with its files repeated as further ranks."""
    import gzip

    traces = [json.loads(gzip.decompress(path.read_bytes())) for path in sorted(RANK.glob("*.gz"))]
    for count in (8, 64):
        (folder := scratch / str(count)).mkdir()
        for rank in range(count):
            trace = traces[rank % len(traces)]
            trace["distributedInfo"] = {"backend": "nccl", "rank": rank, "world_size": count}
            (folder / f"rank{rank}.pt.trace.json").write_text(json.dumps(trace))
        record("size", f"Traces of {count} ranks", viewed(folder))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (steps, days, processes, ranks)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
