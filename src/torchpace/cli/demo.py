"""`torchpace demo`."""

import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import click

import torchpace.demo
from torchpace.cli.failure import Failure

_SCRIPT = "train.py"


@click.command()
def demo() -> None:
    """Show `why`, then `run`, on a small bundled script. Works offline."""
    with tempfile.TemporaryDirectory(prefix="torchpace-demo-") as folder:
        shutil.copyfile(Path(torchpace.demo.__file__).with_name(_SCRIPT), Path(folder, _SCRIPT))
        stock_s, stock_loss = _show(folder, "python")
        # The demo's folder is about to go, so its recording is kept where `why` would keep it.
        _show(folder, "why", "--out", tempfile.mkdtemp(prefix="torchpace-runs-"))
        fast_s, fast_loss = _show(folder, "run")
    print(
        f"\nAn epoch took {stock_s:.2f} s under python and {fast_s:.2f} s under torchpace run: "
        f"{stock_s / fast_s:.1f}x faster.\nThe last loss was {stock_loss}, then {fast_loss}."
    )


def _show(folder: str, verb: str, *options: str) -> tuple[float, str]:
    """The median epoch after the first, and the last loss."""
    ours = [] if verb == "python" else ["-m", "torchpace", verb, *options]
    print(f"\n$ {'torchpace ' * bool(ours)}{verb} {_SCRIPT}", flush=True)
    epochs = []
    with subprocess.Popen(
        [sys.executable, *ours, _SCRIPT], cwd=folder, stdout=subprocess.PIPE, text=True
    ) as child:
        for line in child.stdout or ():
            print(line, end="", flush=True)
            epochs += re.findall(r"seconds=(\S+) loss=(\S+)", line)
    if child.returncode:
        raise Failure(f"the demo's script ended with code {child.returncode}.")
    return statistics.median(float(seconds) for seconds, _ in epochs[1:]), epochs[-1][1]
