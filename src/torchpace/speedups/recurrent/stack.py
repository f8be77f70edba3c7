"""A call of one of torch's recurrent operators, as sweeps over its layers and directions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchpace.ops.loading import LazyKernels
from torchpace.speedups.engine.checks import require_plain_cpu
from torchpace.speedups.engine.fallback import Unsupported
from torchpace.speedups.recurrent.cells import LSTM, Cell
from torchpace.speedups.recurrent.saving import saving_us
from torchpace.speedups.recurrent.sweep import Plan, Sweep

KERNELS = LazyKernels("torchpace.ops.recurrent.sweeps")
_TRAINED_STEP_US = 100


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


class Stack(NamedTuple):
    call: Call
    states: tuple[Tensor, ...]
    plans: list[Plan]  # one for each direction


def plan_stack(cell: Cell, *arguments: Any, **keywords: Any) -> Stack:
    """Everything that may refuse or fail, with no effect that the user could see."""
    if keywords or len(arguments) != 9:
        raise Unsupported
    is_packed = not isinstance(arguments[3], bool)
    call = Call(*arguments) if is_packed else Call(arguments[0], None, *arguments[1:])
    states = tuple(call.state) if cell is LSTM else (call.state,)
    require_plain_cpu(call.inputs, *states, *call.weights, dtype=torch.float32)
    if states[0].shape != states[-1].shape:
        raise Unsupported("an LSTM with proj_size")
    sizes, hidden = _batch_sizes(call), states[0].shape[-1]
    kernels = _kernels_if_faster(cell, call, sizes, hidden)
    _require_fitting_shapes(cell, call, states, sizes[0])
    ways = (False, True)[: 1 + call.bidirectional]
    return Stack(call, states, [Plan(kernels, cell, hidden, sizes, reverse) for reverse in ways])


def run_stack(call: Call, states: tuple[Tensor, ...], plans: list[Plan]) -> tuple[Tensor, ...]:
    each = 4 if call.has_biases else 2
    signal = (call.inputs.transpose(0, 1) if call.batch_first else call.inputs).contiguous()
    if torch.is_grad_enabled() and not call.weights[0].requires_grad:
        signal = signal.clone()  # stock does not keep it then, so the script may go on to edit it
    finals = []
    for layer in range(call.layers):
        if layer and call.training and call.dropout:
            signal = torch.dropout(signal, call.dropout, True)
        outputs = []
        for index, plan in enumerate(plans, layer * len(plans)):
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


def _kernels_if_faster(cell: Cell, call: Call, sizes: list[int], hidden: int) -> Any:
    tensors = (call.inputs, *call.weights)
    trains = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    saved_us = saving_us(cell, sizes, hidden, trains)
    if saved_us <= 0:
        raise Unsupported
    if trains:  # however little a step saves, many more will follow
        saved_us = max(saved_us, _TRAINED_STEP_US * len(sizes))
    sweeps = call.layers * (1 + call.bidirectional)
    if KERNELS.after(saved_us * sweeps) is None and not _may_be_recomputed():
        raise Unsupported
    KERNELS.load().compile_once()
    return KERNELS.module


def _may_be_recomputed() -> bool:
    """Checkpointing runs a call again, and fails unless it takes the same path both times."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("in use"):
            return False
    except RuntimeError:
        return True
