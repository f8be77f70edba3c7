"""Recordings built by hand: 10 s of steady training, with whatever costs a test puts in it."""

from pathlib import Path
from typing import NamedTuple

from torchpace.analysis.job import Job
from torchpace.recording import schema
from torchpace.recording.reader import Log, Recording
from torchpace.recording.schema import Frame, Note, Samples, Stacks, Tally, Usage, Window

WINDOWS = 10


def line(number, source="work()", function="main", loop=5):
    return Frame("train.py", function, number, source, loop)


def library(module, function="f"):
    return Frame(module, function)


CALL = library("torch.nn.modules.module", "Module._call_impl")
FORWARD = (line(10, "out = model(x)"), CALL, library("torch.nn.modules.linear", "Linear.forward"))
BACKWARD = (line(11, "loss.backward()"), library("torch._tensor", "Tensor.backward"))
OPTIMIZER = (line(12, "optimizer.step()"), library("torch.optim.adam", "Adam.step"))
NEXT = (line(5, "for x, y in loader:"), library("torch.utils.data.dataloader", "Iter.__next__"))
FETCH = library("torch.utils.data._utils.fetch", "Fetcher.fetch")
GET_ITEM = (FETCH, line(30, "return self.load(i)", "Data.__getitem__", 0))


class Part(NamedTuple):
    stack: tuple
    share: float
    tag: int = schema.TRAINING
    interpreter: float = 0.0
    growth: float = 0.0  # added to the share in each later window


def loader(**fields):
    usual = {"number": 1, "site": line(3, "loader = DataLoader(data)"), "dataset": "Data"}
    usual.update(batch_size=64, workers=0, persistent=False, pinned=False, start_method="fork")
    return schema.Loader(**{**usual, "tensors": 0, "objects": 1, **fields})


def model(**fields):
    return schema.Model(
        **{"number": 1, "name": "Net", "parameters": 1000, "site": FORWARD[0], **fields}
    )


def note(kind, number=0, text="", at=None, time_s=0.5):
    return Note(kind, time_s, at and line(at), number, text)


def tally(name, events, total=0.0, subject=0, tag=schema.TRAINING):
    return Tally(name, subject, tag, events, total)


def process(*contents, source=schema.OPTIMIZER, pid=1, cores=4, start_up_s=1, fills=True, **rises):
    """`rises` are Usage's counters, as their rise over the loop; arithmetic fills the rest."""
    log = Log(Path(f"{pid}"))
    log.add(schema.Process(schema.FORMAT, "host", pid, 0, 0.0, False, cores, cores, "3.11", {}))
    parts = [part for part in contents if isinstance(part, Part)]
    rest = 1 - sum(part.share for part in parts)
    parts += [Part(FORWARD, rest / 3), Part(BACKWARD, 2 * rest / 3)] if fills else []
    for record in contents:
        if not isinstance(record, Part | Tally):
            log.add(record)
    nodes = [add_stack(log, part.stack) for part in parts]
    level = {
        name: rises.pop(name, usual) for name, usual in (("torch_threads", 1), ("cpus", cores))
    }
    rises = {"user_s": 10, "kernel_s": 0, "collection_s": 0, "run_queue_s": 0, **rises}

    def marks(count):
        return [count * (each == source) for each in range(4)]

    preparing = Samples(0, add_stack(log, (line(2, "data = prepare()"),)), 100, start_up_s, 0)
    log.add(Window(start_up_s, marks(1), [(0, start_up_s)], [preparing] * (source is not None)))
    log.add(Usage(start_up_s, **dict.fromkeys(rises, 0), **level))
    end_s = start_up_s
    for at in range(WINDOWS):
        seconds, samples = {}, []
        for part, node in zip(parts, nodes):
            part_s = part.share + at * part.growth
            seconds[part.tag] = seconds.get(part.tag, 0) + part_s
            samples.append(Samples(part.tag, node, 50, part_s, part_s * part.interpreter))
        end_s += sum(seconds.values())
        log.add(Window(end_s, marks(10), list(seconds.items()), samples))
        counters = {name: rise * (at + 1) / WINDOWS for name, rise in rises.items()}
        tallies = [each for each in contents if isinstance(each, Tally) and at == 1]
        log.add(Usage(end_s, tallies=tallies, **counters, **level))
    return log


def gpu_loads(busy):
    """The launcher's log."""
    log = Log(Path("launch"))
    log.add(schema.Launch(schema.FORMAT, "train.py", [], "", "host", 0.0))
    for at in range(4 * WINDOWS):
        log.add(schema.GpuLoad(1 + at / 4, 0, "", busy, 0))
    return log


def add_stack(log, stack):
    frames, nodes = len(log.frames), len(log.nodes)
    calls = [(nodes + at - 1 if at else -1, frames + at) for at in range(len(stack))]
    log.add(Stacks(list(stack), calls))
    return len(log.nodes) - 1


def job(*logs):
    return Job(Recording([], {log.path: log for log in logs}))
