"""Interleaved timing, so that drift in the machine's speed hits every contender alike."""

import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
WORKLOADS = ROOT / "benchmarks" / "workloads"
PYTHON = [sys.executable]
TORCHPACE = [sys.executable, "-m", "torchpace"]
PEERS_PYTHON = [str(ROOT / ".peers" / "bin" / "python")]  # made by `make peers`


@dataclass(frozen=True)
class Run:
    process_s: float
    stdout: str

    @property
    def epochs_s(self) -> list[float]:
        return [float(seconds) for seconds in re.findall(r"seconds=([\d.]+)", self.stdout)]

    @property
    def epoch_s(self) -> float:
        """The median epoch, leaving out the first when there are others."""
        return statistics.median(self.epochs_s[1:] or self.epochs_s)


def timed_run(command: Sequence[str]) -> Run:
    started = time.perf_counter()
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return Run(time.perf_counter() - started, done.stdout)


def interleaved(contenders: dict[str, Callable], rounds: int) -> dict[str, list]:
    """Each contender's results over `rounds`, in an order that reverses every round."""
    results: dict[str, list] = {name: [] for name in contenders}
    for round_number in range(rounds):
        for name in list(contenders)[:: -1 if round_number % 2 else 1]:
            results[name].append(contenders[name]())
    return results


def median_ratio(slow: Sequence[float], fast: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(slow, fast, strict=True))


def compare_workload(
    script: str, *arguments: str, verb: Sequence[str] = ("run",), rounds: int = 3
) -> dict[str, list[Run]]:
    """Time a workload under plain `python` and under one of our verbs, and print the row."""
    job = [str(WORKLOADS / script), *arguments]
    runs = interleaved(
        {
            "python": lambda: timed_run([*PYTHON, *job]),
            "ours": lambda: timed_run([*TORCHPACE, *verb, *job]),
        },
        rounds,
    )
    cells = [" ".join([script, *arguments])]
    for label, figure in (("epoch", "epoch_s"), ("process", "process_s")):
        stock, ours = ([getattr(run, figure) for run in side] for side in runs.values())
        medians = f"{statistics.median(stock):.3f} s -> {statistics.median(ours):.3f} s"
        cells.append(f"{label} {medians} ({median_ratio(stock, ours):.2f}x)")
    print(" | ".join(cells), flush=True)
    return runs
