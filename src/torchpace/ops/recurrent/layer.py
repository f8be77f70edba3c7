"""One direction of one layer, as a single node of the autograd graph."""

from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchpace.ops.recurrent.spec import GRU, LSTM, OPERATORS, SweepSpec


class Recurrence(NamedTuple):
    """What a sweep needs besides its tensors."""

    spec: SweepSpec
    batch_sizes: "array[int]"
    kernels: Any
    are_plain: Callable[..., bool]  # whether kernels may read these tensors now


class SweepFunction(torch.autograd.Function):
    """Takes the inputs, both weights, both biases and the initial state, which may be a pair."""

    @staticmethod
    def forward(ctx: Any, recurrence: Recurrence, *given: Any) -> tuple[Tensor, ...]:
        inputs, weight_ih, weight_hh, bias_ih, bias_hh, *initial = given
        spec, new = recurrence.spec, inputs.new_empty
        gates = inputs.view(spec.rows, -1).mm(weight_ih.t())
        if bias_ih is None:
            bias_ih = bias_hh = inputs.new_zeros(len(weight_hh))
        output, previous = new(*inputs.shape[:-1], spec.hidden), new(spec.rows, spec.hidden)
        saved = gates, previous, new(spec.rows if spec.cell in (GRU, LSTM) else 0, spec.hidden)
        others = bias_ih.contiguous(), bias_hh.contiguous(), output
        final = _sweep(recurrence.kernels.forward, recurrence, weight_hh, saved, initial, others)
        ctx.recurrence = recurrence
        ctx.save_for_backward(*saved, *given)
        return output, *final

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        recurrence, wanted = ctx.recurrence, ctx.needs_input_grad[1:]
        gates, previous, extra, *given = ctx.saved_tensors
        (inputs, weight_ih, weight_hh), spec = given[:3], recurrence.spec
        if torch.is_grad_enabled() or not recurrence.are_plain(*grads, weight_hh):
            return None, *_stock_gradients(recurrence, given, wanted, grads)

        by_input = torch.empty_like(gates)
        by_hidden = torch.empty_like(gates) if spec.cell == GRU else by_input
        saved, others = (gates, previous, extra), (grads[0].contiguous(), by_input, by_hidden)
        state = _sweep(recurrence.kernels.backward, recurrence, weight_hh, saved, grads[1:], others)

        results: list[Any] = [None] * 5
        if wanted[0]:
            results[0] = by_input.mm(weight_ih).view(inputs.shape)
        if wanted[1]:
            results[1] = by_input.t().mm(inputs.view(spec.rows, -1))
        if wanted[2]:
            results[2] = by_hidden.t().mm(previous)
        if wanted[3] or wanted[4]:
            results[3] = by_input.sum(0)
            results[4] = by_hidden.sum(0) if spec.cell == GRU else results[3].clone()
        return None, *results, *state


def _sweep(
    kernel: Callable[..., None],
    recurrence: Recurrence,
    weight: Tensor,
    saved: Sequence[Tensor],
    state: Sequence[Tensor],
    others: Sequence[Tensor],
) -> list[Tensor]:
    """Run either kernel, with `others` as its arguments after the first. Gives the new state."""
    state = [part.clone(memory_format=torch.contiguous_format) for part in state]
    panels = weight.new_empty(
        len(weight), recurrence.kernels.packed_width(None, recurrence.spec.hidden)
    )
    tensors = weight.contiguous(), panels, *saved, state[0], state[-1], *others
    addresses = map(Tensor.data_ptr, tensors)
    kernel(recurrence.spec, recurrence.batch_sizes.tobytes(), *addresses, torch.get_num_threads())
    return state


def _stock_gradients(
    recurrence: Recurrence, given: list[Any], wanted: Sequence[bool], grads: Sequence[Tensor]
) -> list[Tensor | None]:
    """Run the sweep again with stock code, whose backward pass can itself be differentiated."""
    spec, is_differentiable = recurrence.spec, torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Aliases keep apart the gradients of arguments that are one tensor, or derive from one.
        given = [None if tensor is None else tensor.view_as(tensor) for tensor in given]
        inputs, weights = given[0], [weight for weight in given[1:5] if weight is not None]
        # Stock code goes backwards in time only as the second of two directions.
        ways = 1 + spec.reverse
        initial = [torch.stack([state] * ways) for state in given[5:]]
        output, *final = getattr(torch, OPERATORS[spec.cell])(
            inputs.reshape(spec.rows, -1),
            torch.tensor(recurrence.batch_sizes, device="cpu"),
            initial if spec.cell == LSTM else initial[0],
            weights * ways,
            *(len(weights) == 4, 1, 0.0, True, spec.reverse),
        )
        output = output[:, -spec.hidden :].view(*inputs.shape[:-1], -1)
        outputs = [output, *(state[-1] for state in final)]
    sources = [tensor for tensor, is_wanted in zip(given, wanted) if is_wanted]
    found = iter(torch.autograd.grad(outputs, sources, grads, create_graph=is_differentiable))
    return [next(found) if is_wanted else None for is_wanted in wanted]
