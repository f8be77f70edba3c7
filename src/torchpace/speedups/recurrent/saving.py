"""What the kernels would save on one sweep: an estimate from shapes, so every run chooses alike."""

import torch

from torchpace.speedups.recurrent.cells import LSTM, Cell


def saving_us(cell: Cell, sizes: list[int], hidden: int, trains: bool) -> float:
    """Negative where stock is faster, as when the weights take longest to lay out."""
    steps, weights = len(sizes), cell.gates * hidden**2
    if cell is LSTM and _stock_is_fused(sizes):
        if sizes[0] > 2 and torch.backends.cpu.get_cpu_capability() == "AVX512":
            return 0  # there oneDNN's is the faster, by 5 to 30%
        laying_out = 300 + weights / (2000 if weights < 1 << 20 else 300)
        return (steps - 3) * (15 + weights * sizes[0] / 100_000) - laying_out if trains else 0
    if trains:  # stock also builds a weight gradient at every step
        return steps * (45 * cell.gates + weights / 2000) - 300 - weights / 600
    return steps * 10 * cell.gates - 230 - weights / 1000


def _stock_is_fused(sizes: list[int]) -> bool:
    """oneDNN has a whole LSTM, but not for sequences of different lengths."""
    has_onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return bool(has_onednn) and sizes[0] == sizes[-1]
