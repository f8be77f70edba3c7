"""Hand-built traces whose figures can be worked out on paper."""

import itertools
import json

from torchpace.analysis.traces.summary import measure_trace
from torchpace.trace.batch import batches
from torchpace.trace.files import TraceFile
from torchpace.trace.reader import join

ORIGIN = 5_000_000_000
DEVICE = {"id": 0, "name": "Test GPU", "totalGlobalMem": 2**30, "computeMajor": 8}
correlations = itertools.count(1)


def span(cat, name, start, end, pid=100, tid=1, **args):
    times = {"ts": ORIGIN + start, "dur": end - start}
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, **times, "args": args}


def operator(name, start, end, shapes=None, tid=1):
    args = {"Input Dims": shapes, "Input type": ["float"] * len(shapes)} if shapes else {}
    return span("cpu_op", name, start, end, tid=tid, **args)


def annotation(name, start, end, **args):
    return span("user_annotation", name, start, end, **args)


def step(number, start, end):
    return annotation(f"ProfilerStep#{number}", start, end)


def frame(name, start, end):
    return span("python_function", name, start, end)


def launched(name, at, start, end, cat="kernel", stream=7, **args):
    """A launch call of 2 microseconds, and its device work."""
    correlation = next(correlations)
    return [
        span("cuda_runtime", "cudaLaunchKernel", at, at + 2, correlation=correlation),
        span(cat, name, start, end, pid=0, tid=stream, correlation=correlation, **args),
    ]


def memory(at, change, allocated, address):
    args = {"Device Type": 1, "Device Id": 0, "Bytes": change, "Addr": address}
    args |= {"Total Allocated": allocated, "Total Reserved": 4096}
    return {"ph": "i", "name": "[memory]", "pid": 100, "tid": 1, "ts": ORIGIN + at, "args": args}


def training(steps=2, batch=8, scale=1, name="aten::linear"):
    """Steps of 1,000 microseconds times `scale`, with something for every view."""
    events = []
    for number in range(steps):

        def at(*times, number=number):
            return [(number * 1000 + time) * scale for time in times]

        events += [
            step(number, *at(0, 1000)),
            annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", *at(0, 300)),
            frame("/home/me/train.py(12): forward", *at(305, 500)),
            frame("nn.Module: Linear_0", *at(306, 490)),
            operator("aten::linear", *at(310, 400), [[batch, 4], [4, 4]]),
            *launched("ampere_h16816gemm", *at(320, 330, 530), **{"blocks per SM": 0.5}),
            memory(*at(315), 2048, 3072, 64),
            operator(name, *at(410, 420), [[batch, 4], [4, 4]]),
            operator("autograd::engine::evaluate_function: MmBackward0", *at(510, 700)),
            annotation("nccl:all_reduce", *at(600, 620)),
            *launched("ncclDevKernel_AllReduce", *at(605, 620, 720), stream=20),
            memory(*at(650), -2048, 1024, 64),
            annotation("Optimizer.step#SGD.step", *at(800, 900)),
        ]
    return events


def document(events, **metadata):
    return {"deviceProperties": [DEVICE], **metadata, "traceEvents": events}


def write(path, events, **metadata):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document(events, **metadata), indent=1), encoding="utf-8")
    return path


def read_trace(path):
    with batches(path) as stream:
        return join(stream)


def measure(path):
    file = TraceFile(path, "run", path.name)
    return measure_trace(read_trace(path), file, with_detail=True, timeline_spans=10**6)
