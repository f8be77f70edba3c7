"""Reads each row's loss from the GPU. Near miss: reads one loss of a long step."""

import torch

from benchmarks.mistakes.training import GpuStopwatch, gpu_batch, mlp, stepper


def main(variant):
    model = mlp(4096 if variant == "near" else 256).cuda()
    step, (inputs, labels) = stepper(model), gpu_batch(4096 if variant == "near" else 256)
    step(inputs, labels)
    total = 0
    with GpuStopwatch() as watch:
        for _ in range(250 if variant == "near" else 600):
            loss = step(inputs, labels)
            with torch.no_grad():
                hits = model(inputs).argmax(1) == labels
            if variant == "slow":
                total += sum([hit.item() for hit in hits])  # here
            else:
                total += loss.item() if variant == "near" else hits.sum()
    return watch.seconds
