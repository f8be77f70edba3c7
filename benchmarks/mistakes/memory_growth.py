"""Every step's output is kept with its graph. Near miss: only the last ten are."""

import psutil

from benchmarks.mistakes.training import batch, mlp, stepper

UNIT = "MB"


def main(variant):
    model = mlp(512)
    step, (inputs, labels), kept = stepper(model), batch(512), []
    before = psutil.Process().memory_info().rss
    for _ in range(170):
        step(inputs, labels)
        kept.append(model(inputs).detach() if variant == "fixed" else model(inputs))  # here
        kept = kept[-10:] if variant == "near" else kept
    return (psutil.Process().memory_info().rss - before) / 1e6
