"""One time step of one sequence, apart from its matrix products, and its derivative."""

from typing import NamedTuple

from torchpace.ops import simd
from torchpace.ops.activations import sigmoid, tanh
from torchpace.ops.native import Floats, inline
from torchpace.ops.recurrent.spec import GRU, LSTM, RNN_TANH, SweepSpec
from torchpace.ops.simd import Vector, fma, if_greater, maximum

WIDTH = 2 * simd.REGISTER_WIDTH  # hidden units at a time


class SavedRows(NamedTuple):
    """What the forward pass leaves for the backward pass, with a row for each row of input."""

    gates: Floats  # the sums of both products, which `advance` turns into activations
    previous: Floats  # the hidden state before the step
    extra: Floats  # an LSTM's memory before the step; a GRU's third gate before it is reset


class RnnState(NamedTuple):
    """With a row for each sequence. In the backward pass it holds their gradients."""

    hidden: Floats
    memory: Floats  # an LSTM's


class PerProduct(NamedTuple):
    """Biases or gradients, of the input's product and of the hidden state's."""

    input: Floats
    hidden: Floats


class Units(NamedTuple):
    """Up to WIDTH hidden units of one row, and where they stand in each kind of tensor."""

    first: int
    in_state: int
    in_output: int
    in_gates: int
    length: int  # how many of this thread's units there are from `first` on


@inline
def units_at(spec: SweepSpec, start: int, sequence: int, unit: int, stop: int) -> Units:
    """`start` is the time step's first row."""
    row, hidden = (start + sequence) * spec.hidden, spec.hidden
    return Units(
        unit, sequence * hidden + unit, row + unit, row * spec.gate_count + unit, stop - unit
    )


@inline
def read(data: Floats, index: int, at: Units) -> Vector:
    return simd.load_part(data, index, WIDTH, at.length)


@inline
def write(data: Floats, index: int, at: Units, vector: Vector) -> None:
    simd.store_part(data, index, vector, at.length)


@inline
def prepare(spec: SweepSpec, at: Units, saved: SavedRows, state: RnnState) -> None:
    """Before the hidden state's product is added to `gates`, which hold the input's."""
    write(saved.previous, at.in_output, at, read(state.hidden, at.in_state, at))
    if spec.cell == GRU:  # its third gate needs the two products apart
        third = at.in_gates + 2 * spec.hidden
        write(saved.extra, at.in_output, at, read(saved.gates, third, at))
        write(saved.gates, third, at, simd.splat(0, WIDTH))


@inline
def _biased(gates: Floats, bias: PerProduct, offset: int, at: Units) -> Vector:
    both = read(bias.input, at.first + offset, at) + read(bias.hidden, at.first + offset, at)
    return read(gates, offset, at) + both


@inline
def advance(
    spec: SweepSpec, at: Units, saved: SavedRows, state: RnnState, bias: PerProduct
) -> Vector:
    """The new hidden state."""
    gates, size = saved.gates + at.in_gates, spec.hidden
    first = _biased(gates, bias, 0, at)
    if spec.cell == GRU:
        reset, update = sigmoid(first), sigmoid(_biased(gates, bias, size, at))
        recalled = read(gates, 2 * size, at) + read(bias.hidden, at.first + 2 * size, at)
        given = read(saved.extra, at.in_output, at) + read(bias.input, at.first + 2 * size, at)
        new = tanh(fma(reset, recalled, given))
        write(gates, 0, at, reset)
        write(gates, size, at, update)
        write(gates, 2 * size, at, new)
        write(saved.extra, at.in_output, at, recalled)
        return fma(read(state.hidden, at.in_state, at) - new, update, new)
    if spec.cell == LSTM:
        admit, forget = sigmoid(first), sigmoid(_biased(gates, bias, size, at))
        new = tanh(_biased(gates, bias, 2 * size, at))
        show = sigmoid(_biased(gates, bias, 3 * size, at))
        before = read(state.memory, at.in_state, at)
        memory = fma(forget, before, admit * new)
        write(gates, 0, at, admit)
        write(gates, size, at, forget)
        write(gates, 2 * size, at, new)
        write(gates, 3 * size, at, show)
        write(saved.extra, at.in_output, at, before)
        write(state.memory, at.in_state, at, memory)
        return show * tanh(memory)
    new = tanh(first) if spec.cell == RNN_TANH else maximum(0, first)
    write(gates, 0, at, new)
    return new


@inline
def retreat(
    spec: SweepSpec, at: Units, saved: SavedRows, state: RnnState, grad: Vector, grads: PerProduct
) -> Vector:
    """From the new hidden state's gradient, write those of the products, alike but in a GRU.

    Gives the old hidden state's gradient, less what passes through its product.
    """
    gates, size = saved.gates + at.in_gates, spec.hidden
    by_input, by_hidden = grads.input + at.in_gates, grads.hidden + at.in_gates
    first = read(gates, 0, at)
    if spec.cell == GRU:
        reset, update, new = first, read(gates, size, at), read(gates, 2 * size, at)
        direct = grad * update
        grad_new = (grad - direct) * _tanh_slope(new)
        grad_update = grad * (read(saved.previous, at.in_output, at) - new) * _sigmoid_slope(update)
        grad_reset = grad_new * read(saved.extra, at.in_output, at) * _sigmoid_slope(reset)
        write(by_input, 0, at, grad_reset)
        write(by_input, size, at, grad_update)
        write(by_input, 2 * size, at, grad_new)
        write(by_hidden, 0, at, grad_reset)
        write(by_hidden, size, at, grad_update)
        write(by_hidden, 2 * size, at, grad_new * reset)
        return direct
    if spec.cell == LSTM:
        admit, forget = first, read(gates, size, at)
        new, show = read(gates, 2 * size, at), read(gates, 3 * size, at)
        before = read(saved.extra, at.in_output, at)
        shown = tanh(fma(forget, before, admit * new))
        grad_memory = fma(grad * show, _tanh_slope(shown), read(state.memory, at.in_state, at))
        write(by_input, 0, at, grad_memory * new * _sigmoid_slope(admit))
        write(by_input, size, at, grad_memory * before * _sigmoid_slope(forget))
        write(by_input, 2 * size, at, grad_memory * admit * _tanh_slope(new))
        write(by_input, 3 * size, at, grad * shown * _sigmoid_slope(show))
        write(state.memory, at.in_state, at, grad_memory * forget)
    elif spec.cell == RNN_TANH:
        write(by_input, 0, at, grad * _tanh_slope(first))
    else:
        unless_nan = if_greater(1, first, 0, grad)  # torch lets the gradient through a NaN
        write(by_input, 0, at, if_greater(first, 0, grad, unless_nan))
    return simd.splat(0, WIDTH)


@inline
def _sigmoid_slope(value: Vector) -> Vector:
    return fma(0 - value, value, value)


@inline
def _tanh_slope(value: Vector) -> Vector:
    return fma(0 - value, value, 1)
