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

import psutil

from benchmarks.pairs import PYTHON, ROOT, TORCHPACE, interleaved, mean_call_s, median_ratio
from benchmarks.results import record

MODELS = ["mlp", "wide-mlp", "lenet", "vgg11", "mobilenet", "unet"]
MODELS += ["transformer", "seq2seq", "tagger", "recommender"]
ROWS = [f"{model}:{batch}" for model in MODELS for batch in (8, 128)]
AWKWARD = ["dqn:32", "ragged:16", "inference:1", "lenet:1", "resnet18:1"]  # `--rows awkward`
NAMES = {
    "mlp": "MLP 784-512-512-10",
    "wide-mlp": "MLP 784-5120-5120-10",
    "lenet": "LeNet",
    "vgg11": "VGG-11",
    "mobilenet": "MobileNetV3-small",
    "unet": "U-Net",
    "transformer": "Transformer encoder",
    "seq2seq": "GRU seq2seq",
    "tagger": "LSTM tagger",
    "recommender": "Embedding recommender",
    "dqn": "DQN",
    "ragged": "`Conv1d` on a new length every step",
    "inference": "LeNet, inference",
    "resnet18": "ResNet-18 at 224 px",
}
SERVE = ["-m", "benchmarks.bench_models", "--serve"]
CONTENDERS = {
    "python": [*PYTHON, *SERVE, "eager"],
    "ours": [*TORCHPACE, "run", *SERVE, "eager"],
    "compile": [*PYTHON, *SERVE, "compiled"],
}


def row_name(row: str) -> str:
    model, batch = row.split(":")
    return f"{NAMES[model]}, batch {batch}"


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
        print(mean_call_s(step_of(row), float(seconds)), flush=True)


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


def table_of(name: str, options: argparse.Namespace) -> str:
    return name if options.device == "cpu" else f"{name}-{options.device}"


def compare(row: str, contenders: dict[str, Contender], options: argparse.Namespace) -> dict:
    first_s = {name: contender.step_s(row, 0) for name, contender in contenders.items()}
    timers = {
        name: functools.partial(contender.step_s, row, options.seconds)
        for name, contender in contenders.items()
    }
    times = interleaved(timers, options.rounds)
    stock = times.pop("python")
    ratios = {name: median_ratio(stock, steps) for name, steps in times.items()}
    if "ours" in ratios:
        cells = {
            "`python`": f"{statistics.median(stock) * 1e3:.1f} ms",
            "`run`": f"{ratios['ours']:.2f}x",
        }
        table = "awkward" if options.rows == AWKWARD else "models"
        record(table_of(table, options), row_name(row), cells)
    if "compile" in ratios:
        cells = {
            "`torch.compile`": f"{ratios['compile']:.2f}x",
            "Compile time": f"{first_s['compile'] - first_s['python']:.0f} s",
        }
        record(table_of("compile", options), row_name(row), cells)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", default=ROWS, metavar="MODEL:BATCH")
    parser.add_argument("--against", nargs="+", choices=["ours", "compile"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.15, help="of steps, in each round")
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
    means = {"ours": ("models", "`run`"), "compile": ("compile", "`torch.compile`")}
    for name in names if options.rows == ROWS else ():
        table, column = means[name]
        mean = statistics.geometric_mean(result[name] for result in results)
        record(table_of(table, options), "Geometric mean", {column: f"{mean:.2f}x"})


if __name__ == "__main__":
    main()
