"""Large batches copied from pageable memory. Near miss: small ones, for a wide model."""

from torch.utils.data import DataLoader

from benchmarks.mistakes.training import GpuStopwatch, batch, mlp, stepper


def main(variant):
    width, features = (4096, 64) if variant == "near" else (64, 4096)
    pins = variant == "fixed"
    step = stepper(mlp(width, features).cuda())
    one = batch(4096, features)
    step(*(part.cuda() for part in one))
    # Made once, so that the copy to the GPU is all that a batch costs.
    (one,) = DataLoader([one], None, pin_memory=pins)
    with GpuStopwatch() as watch:
        for inputs, labels in [one] * 300:
            inputs = inputs.cuda(non_blocking=pins)  # here
            step(inputs, labels.cuda(non_blocking=pins))
    return watch.seconds
