"""Large float32 products; fixed by autocast. Near miss: TF32."""

import torch

from benchmarks.mistakes.training import GpuStopwatch, gpu_batch, mlp, stepper


def main(variant):
    torch.set_float32_matmul_precision("high" if variant == "near" else "highest")
    step, batch = stepper(mlp(4096).cuda()), gpu_batch(8192)
    precision = torch.autocast("cuda", torch.bfloat16, enabled=variant == "fixed")
    with precision:
        step(*batch)
    with GpuStopwatch() as watch:
        for _ in range(150):
            with precision:
                step(*batch)
    return watch.seconds
