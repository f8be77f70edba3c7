"""Training steps of a fixed list of models: plain `python`, `torchpace run` and `torch.compile`.

Each contender is one lasting process, suspended while another is timed.
"""

import argparse
import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time

import psutil

from benchmarks.pairs import PYTHON, ROOT, TORCHPACE, interleaved, median_ratio

MODELS = ["mlp", "wide-mlp", "lenet", "vgg11", "mobilenet", "unet"]
MODELS += ["transformer", "seq2seq", "tagger", "recommender"]
ROWS = [f"{model}:{batch}" for model in MODELS for batch in (8, 128)]
AWKWARD = ["dqn:32", "ragged:16", "inference:1", "lenet:1", "resnet18:1"]  # `--rows awkward`
SERVE = ["-m", "benchmarks.bench_models", "--serve"]
CONTENDERS = {
    "python": [*PYTHON, *SERVE, "eager"],
    "ours": [*TORCHPACE, "run", *SERVE, "eager"],
    "compile": [*PYTHON, *SERVE, "compiled"],
}


def serve(compiled: bool, device: str) -> None:
    """Answer each line `ROW SECONDS` with the mean time of that row's steps over that long."""
    from benchmarks.models import training_step

    @functools.lru_cache(maxsize=1)
    def step_of(row: str):
        if compiled:
            sys.modules["torch"].compiler.reset()
        model, batch = row.split(":")
        return training_step(model, int(batch), compiled, device)

    for line in sys.stdin:
        row, seconds = line.split()
        step, steps, started = step_of(row), 0, time.perf_counter()
        while not steps or time.perf_counter() - started < float(seconds):
            step()
            steps += 1
        print((time.perf_counter() - started) / steps, flush=True)


class Contender:
    def __init__(self, command: list[str], compiler_cache: str) -> None:
        self.process = psutil.Popen(
            command,
            cwd=ROOT,
            env={"TORCHINDUCTOR_CACHE_DIR": compiler_cache, **os.environ},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.suspended: list[psutil.Process] = []

    def step_s(self, row: str, seconds: float) -> float:
        self.resume()
        print(row, seconds, file=self.process.stdin, flush=True)
        answer = float(self.process.stdout.readline())
        self.suspended = [self.process, *self.process.children(recursive=True)]
        for process in self.suspended:  # idle OpenMP threads spin for a while
            process.suspend()
        return answer

    def resume(self) -> None:
        for process in self.suspended:
            process.resume()

    def close(self) -> None:
        self.resume()
        self.process.communicate()


def compare(row: str, contenders: dict[str, Contender], options: argparse.Namespace) -> dict:
    first_s = {name: contender.step_s(row, 0) for name, contender in contenders.items()}
    for name, contender in contenders.items():
        # Our kernels load once stock code has done a fixed amount of their work.
        contender.step_s(row, options.warm_up if name == "ours" else 0)
    timers = {
        name: functools.partial(contender.step_s, row, options.seconds)
        for name, contender in contenders.items()
    }
    times = interleaved(timers, options.rounds)
    stock = times.pop("python")
    ratios = {name: median_ratio(stock, steps) for name, steps in times.items()}
    cells = [row, f"python {statistics.median(stock) * 1e3:.1f} ms"]
    cells += [f"{name} {ratio:.2f}x" for name, ratio in ratios.items()]
    if "compile" in times:
        cells.append(f"compiled in {first_s['compile'] - first_s['python']:.0f} s")
    print(" | ".join(cells), flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", default=ROWS, metavar="MODEL:BATCH")
    parser.add_argument("--against", nargs="+", choices=["ours", "compile"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.15, help="of steps, in each round")
    parser.add_argument("--warm-up", type=float, default=5.0, help="seconds, for each row")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--serve", choices=["eager", "compiled"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.serve == "compiled", options.device)
    options.rows = AWKWARD if options.rows == ["awkward"] else options.rows
    names = options.against or ["ours", "compile"]
    with contextlib.ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        commands = {n: [*CONTENDERS[n], "--device", options.device] for n in ["python", *names]}
        contenders = {
            name: stack.enter_context(contextlib.closing(Contender(command, cache)))
            for name, command in commands.items()
        }
        results = [compare(row, contenders, options) for row in options.rows]
    for name in names:
        ratios = [result[name] for result in results]
        print(f"{name}: geometric mean {statistics.geometric_mean(ratios):.2f}x", end=", ")
        print(f"least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
