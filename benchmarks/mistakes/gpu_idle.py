"""Kernels too short to launch in time; fixed by larger batches. Near miss: a wide model."""

from benchmarks.mistakes.training import GpuStopwatch, gpu_batch, mlp, stepper


def main(variant):
    width, size, steps = {
        "slow": (256, 128, 2560),
        "near": (4096, 4096, 400),
        "fixed": (256, 65536, 5),
    }[variant]
    step, batch = stepper(mlp(width).cuda()), gpu_batch(size)
    step(*batch)
    with GpuStopwatch() as watch:
        for _ in range(steps):
            step(*batch)
    return watch.seconds
