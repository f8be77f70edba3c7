"""One direction of one layer, as a single node of the autograd graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchpace.speedups.engine.checks import require_plain_cpu
from torchpace.speedups.engine.fallback import Unsupported
from torchpace.speedups.operators.products import product
from torchpace.speedups.recurrent.cells import GRU, LSTM, Cell

_STEP_WORTH_A_MEETING = 32_768  # multiplications a thread
_SWEEP_WORTH_A_TEAM = 500_000  # multiplications in all
_WEIGHTS_IN_L3 = 1_000_000


class Plan:
    """The sizes of a sweep, and how threads share it."""

    def __init__(self, kernels: Any, cell: Cell, hidden: int, sizes: list[int], reverse: bool):
        import numpy as np

        self.kernels, self.cell, self.hidden, self.reverse = kernels, cell, hidden, reverse
        self.batch, self.rows, self.width = sizes[0], sum(sizes), cell.gates * hidden
        self.padded = -(-hidden // kernels.WIDTH) * kernels.WIDTH
        self.batch_sizes = np.array(sizes, np.int64)
        self.steps = np.empty((len(sizes), 2), np.int64)
        in_time = self.steps[::-1] if reverse else self.steps
        in_time[:, 0] = self.batch_sizes.cumsum() - self.batch_sizes
        in_time[:, 1] = self.batch_sizes

    def run(self, kernel: Any, *tensors: Tensor) -> None:
        team, weights = self.kernels.current_team(), self.width * self.hidden
        by_units = (
            weights * self.batch >= _STEP_WORTH_A_MEETING * team.size
            and self.batch < (16 if weights > _WEIGHTS_IN_L3 else 3) * team.size
            and self.padded >= self.kernels.WIDTH * min(team.size, self.batch)
        )
        if weights * self.rows < _SWEEP_WORTH_A_TEAM or not (by_units or self.batch > 1):
            team = self.kernels.Team()
        cell = self.cell
        sizes = self.hidden, self.padded, self.batch, cell.states * self.padded
        layout = cell.code, cell.gates, *sizes, int(by_units)
        kernel(team, layout, self.steps, tuple(tensor.data_ptr() for tensor in tensors))

    def pack_state(self, parts: Sequence[Tensor]) -> Tensor:
        state = parts[0].new_zeros(self.batch, len(parts), self.padded)
        for index, part in enumerate(parts):
            state[:, index, : self.hidden] = part
        return state

    def unpack_state(self, state: Tensor) -> list[Tensor]:
        return [part.clone() for part in state[:, :, : self.hidden].unbind(1)]


class Sweep(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: Plan, *given: Any) -> tuple[Tensor, ...]:
        inputs, weight_ih, weight_hh, bias_ih, bias_hh, *initial = given
        new, hidden = inputs.new_empty, plan.hidden
        gates = product(inputs.view(plan.rows, -1), weight_ih).contiguous()
        if bias_ih is None:
            bias = bias_ih = inputs.new_zeros(plan.width)
        else:
            bias = bias_ih + bias_hh
            if plan.cell is GRU:  # its reset gate scales one of the two
                bias[2 * hidden :] = bias_hh[2 * hidden :]
        output, previous = new(*inputs.shape[:-1], hidden), new(plan.rows, hidden)
        extra = new(plan.rows if plan.cell in (GRU, LSTM) else 0, hidden)
        state = plan.pack_state(initial)
        scratch = new(plan.width * plan.padded), new(plan.batch, plan.cell.gates * plan.padded)
        weights = weight_hh.contiguous(), bias, bias_ih.contiguous()
        plan.run(plan.kernels.forward, *weights, *scratch, state, gates, extra, previous, output)
        ctx.plan = plan
        ctx.save_for_backward(gates, extra, previous, *given)
        return output, *plan.unpack_state(state)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        plan, wanted = ctx.plan, ctx.needs_input_grad[1:]
        gates, extra, previous, *given = ctx.saved_tensors
        inputs, weight_ih, weight_hh = given[:3]
        if not _suit_the_kernel(*grads, gates, extra, previous, *given[:3]):
            return None, *_stock_gradients(plan, given, wanted, grads)

        by_input = gates.new_empty(gates.shape)
        by_hidden = gates.new_empty(gates.shape) if plan.cell is GRU else by_input
        state, panels = plan.pack_state(grads[1:]), gates.new_empty(plan.width * plan.padded)
        read = [tensor.contiguous() for tensor in (gates, extra, previous, grads[0])]
        weight = weight_hh.contiguous()
        plan.run(plan.kernels.backward, weight, panels, state, *read, by_input, by_hidden)

        results: list[Any] = [None] * 5
        if wanted[0]:
            results[0] = product(by_input, weight_ih.T).view(inputs.shape)
        if wanted[1]:
            results[1] = product(by_input.T, inputs.reshape(plan.rows, -1).T)
        if wanted[2]:
            results[2] = product(by_hidden.T, previous.T)
        if wanted[3] or wanted[4]:
            results[3] = by_input.sum(0)
            results[4] = by_hidden.sum(0) if plan.cell is GRU else results[3].clone()
        return None, *results, *plan.unpack_state(state)


def _suit_the_kernel(*tensors: Tensor) -> bool:
    if torch.is_grad_enabled() or torch.compiler.is_compiling():
        return False
    try:
        require_plain_cpu(*tensors, dtype=torch.float32)
    except Unsupported:
        return False
    # Batched gradients and symbolic zeros look plain, but have no memory of their own.
    return all(torch._C._has_storage(one) and not one._is_zerotensor() for one in tensors)


def _stock_gradients(
    plan: Plan, given: list[Any], wanted: Sequence[bool], grads: Sequence[Tensor]
) -> list[Tensor | None]:
    """Run the sweep again with stock code, whose backward pass can itself be differentiated."""
    is_differentiable = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Aliases keep apart the gradients of arguments that are one tensor, or derive from one.
        given = [None if tensor is None else tensor.view_as(tensor) for tensor in given]
        inputs, weights = given[0], [weight for weight in given[1:5] if weight is not None]
        # Stock code goes backwards in time only as the second of two directions.
        ways = 1 + plan.reverse
        initial = [torch.stack([state] * ways) for state in given[5:]]
        output, *final = getattr(torch, plan.cell.operator)(
            inputs.reshape(plan.rows, -1),
            torch.from_numpy(plan.batch_sizes),
            initial if plan.cell is LSTM else initial[0],
            weights * ways,
            *(len(weights) == 4, 1, 0.0, True, plan.reverse),
        )
        output = output[:, -plan.hidden :].view(*inputs.shape[:-1], -1)
        outputs = [output, *(state[-1] for state in final)]
    sources = [tensor for tensor, is_wanted in zip(given, wanted) if is_wanted]
    found = iter(torch.autograd.grad(outputs, sources, grads, create_graph=is_differentiable))
    return [next(found) if is_wanted else None for is_wanted in wanted]
