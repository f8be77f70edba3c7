"""A call of one of torch's recurrent operators, as sweeps over its layers and directions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchpace.kernels.loading import LazyKernels
from torchpace.speedups.engine.checks import require_plain_cpu
from torchpace.speedups.engine.fallback import Unsupported
from torchpace.speedups.recurrent.cells import LSTM, Cell
from torchpace.speedups.recurrent.sweep import Plan, Sweep

KERNELS = LazyKernels("torchpace.kernels.recurrent.sweeps")
FEWEST_STEPS = 1


class Call(NamedTuple):
    """The operators' arguments, whether the sequences are packed or not."""

    inputs: Tensor
    batch_sizes: Tensor | None
    state: Any
    weights: Sequence[Tensor]
    has_biases: bool
    layers: int
    dropout: float
    training: bool
    bidirectional: bool
    batch_first: bool = False


def run_stack(cell: Cell, *arguments: Any, **keywords: Any) -> tuple[Tensor, ...]:
    if keywords or len(arguments) != 9:
        raise Unsupported
    is_packed = not isinstance(arguments[3], bool)
    call = Call(*arguments) if is_packed else Call(arguments[0], None, *arguments[1:])
    states = tuple(call.state) if cell is LSTM else (call.state,)
    require_plain_cpu(call.inputs, *states, *call.weights, dtype=torch.float32)
    if states[0].shape != states[-1].shape:
        raise Unsupported("an LSTM with proj_size")
    sizes = _batch_sizes(call)
    _require_fitting_shapes(cell, call, states, sizes[0])
    kernels = _kernels_if_faster(cell, call, sizes)

    hidden, directions = states[0].shape[2], 1 + call.bidirectional
    plans = [Plan(kernels, cell, hidden, sizes, reverse=way == 1) for way in range(directions)]
    each = 4 if call.has_biases else 2
    signal = (call.inputs.transpose(0, 1) if call.batch_first else call.inputs).contiguous()
    finals = []
    for layer in range(call.layers):
        if layer and call.training and call.dropout:
            signal = torch.dropout(signal, call.dropout, True)
        outputs = []
        for index, plan in enumerate(plans, layer * directions):
            weights = (*call.weights[index * each : (index + 1) * each], None, None)[:4]
            output, *final = Sweep.apply(plan, signal, *weights, *(one[index] for one in states))
            outputs.append(output)
            finals.append(final)
        signal = torch.cat(outputs, -1) if call.bidirectional else outputs[0]
    if call.batch_first:
        signal.transpose_(0, 1)  # in place, as stock does: a view would refuse detach_()
    return signal, *map(torch.stack, zip(*finals))


def _batch_sizes(call: Call) -> list[int]:
    """How many sequences take part in each time step."""
    if not call.inputs.numel() or call.inputs.dim() != (3 if call.batch_sizes is None else 2):
        raise Unsupported
    if call.batch_sizes is None:
        steps, batch = call.inputs.shape[:2]
        return [steps] * batch if call.batch_first else [batch] * steps
    sizes = call.batch_sizes.tolist()
    if sum(sizes) != len(call.inputs) or sizes != sorted(sizes, reverse=True) or sizes[-1] < 1:
        raise Unsupported
    return sizes


def _require_fitting_shapes(cell: Cell, call: Call, states: Sequence[Tensor], batch: int) -> None:
    """The kernels trust these. Where they are wrong, stock code words the error."""
    directions, hidden = 1 + call.bidirectional, states[0].shape[-1]
    width = cell.gates * hidden
    wanted: list[tuple[int, ...]] = [(call.layers * directions, batch, hidden)] * cell.states
    for layer in range(call.layers):
        features = directions * hidden if layer else call.inputs.shape[-1]
        one_way = [(width, features), (width, hidden), *[(width,)] * 2 * call.has_biases]
        wanted += one_way * directions
    if not hidden or [tensor.shape for tensor in (*states, *call.weights)] != wanted:
        raise Unsupported


def _kernels_if_faster(cell: Cell, call: Call, sizes: list[int]) -> Any:
    if len(sizes) < FEWEST_STEPS:
        raise Unsupported
    saved_us = 100 * len(sizes) * call.layers * (1 + call.bidirectional)
    if KERNELS.after(saved_us) is None and not _may_be_recomputed():
        raise Unsupported
    return KERNELS.load()


def _may_be_recomputed() -> bool:
    """Checkpointing runs a call again, and fails unless it takes the same path both times."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("in use"):
            return False
    except RuntimeError:
        return True
