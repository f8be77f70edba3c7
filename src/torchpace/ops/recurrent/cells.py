"""One time step of WIDTH hidden units, and its derivative.

Arguments are pointers to those units in one row; only `count` of them exist. A further gate's are
`hidden` floats on, but WIDTH in `sums`. An LSTM's memory is `padded` floats on in `state`.
"""

from typing import Any

from torchpace.ops.activations import sigmoid, tanh
from torchpace.ops.jit import helper
from torchpace.ops.recurrent import GRU, LSTM, RNN_TANH
from torchpace.ops.recurrent.products import WIDTH
from torchpace.ops.simd import (
    fma,
    if_greater,
    load,
    load_part,
    maximum,
    splat,
    store,
    store_part,
)


@helper(forceinline=True)
def advance(cell: int, kept: Any, sums: Any, bias: Any, state: Any, sizes: Any) -> Any:
    """Give the new hidden state. `gates` comes in as the input's product and leaves activated.

    `sums` holds the hidden state's product and the biases, but for that of a GRU's third input.
    """
    (gates, extra), (hidden, padded, count) = kept, sizes
    first = load_part(gates, 0, WIDTH, count) + load(sums, 0, WIDTH)
    if cell == GRU:
        reset = sigmoid(first)
        update = sigmoid(load_part(gates, hidden, WIDTH, count) + load(sums, WIDTH, WIDTH))
        recalled = load(sums, 2 * WIDTH, WIDTH)
        given = load_part(gates, 2 * hidden, WIDTH, count) + load_part(bias, 0, WIDTH, count)
        new = tanh(fma(reset, recalled, given))
        store_part(gates, 0, reset, count)
        store_part(gates, hidden, update, count)
        store_part(gates, 2 * hidden, new, count)
        store_part(extra, 0, recalled, count)
        return fma(load(state, 0, WIDTH) - new, update, new)
    if cell == LSTM:
        admit = sigmoid(first)
        keep = sigmoid(load_part(gates, hidden, WIDTH, count) + load(sums, WIDTH, WIDTH))
        new = tanh(load_part(gates, 2 * hidden, WIDTH, count) + load(sums, 2 * WIDTH, WIDTH))
        show = sigmoid(load_part(gates, 3 * hidden, WIDTH, count) + load(sums, 3 * WIDTH, WIDTH))
        before = load(state, padded, WIDTH)
        memory = fma(keep, before, admit * new)
        store_part(gates, 0, admit, count)
        store_part(gates, hidden, keep, count)
        store_part(gates, 2 * hidden, new, count)
        store_part(gates, 3 * hidden, show, count)
        store_part(extra, 0, before, count)
        store(state, padded, memory)
        return show * tanh(memory)
    new = tanh(first) if cell == RNN_TANH else maximum(0, first)
    store_part(gates, 0, new, count)
    return new


@helper(forceinline=True)
def retreat(cell: int, kept: Any, from_output: Any, state: Any, grads: Any, sizes: Any) -> None:
    """Write the gradients of the input's and the hidden state's products, alike but in a GRU.

    `state` is the gradient of the state after this step. It becomes that of the state before,
    less what passes through the hidden state's product.
    """
    (gates, extra, previous), (by_input, by_hidden), (hidden, padded, count) = kept, grads, sizes
    grad = load(state, 0, WIDTH) + from_output
    first = load_part(gates, 0, WIDTH, count)
    store(state, 0, splat(0, WIDTH))
    if cell == GRU:
        reset, update = first, load_part(gates, hidden, WIDTH, count)
        new = load_part(gates, 2 * hidden, WIDTH, count)
        direct = grad * update
        grad_new = (grad - direct) * _tanh_slope(new)
        grad_update = grad * (load_part(previous, 0, WIDTH, count) - new) * _sigmoid_slope(update)
        grad_reset = grad_new * load_part(extra, 0, WIDTH, count) * _sigmoid_slope(reset)
        store_part(by_input, 0, grad_reset, count)
        store_part(by_input, hidden, grad_update, count)
        store_part(by_input, 2 * hidden, grad_new, count)
        store_part(by_hidden, 0, grad_reset, count)
        store_part(by_hidden, hidden, grad_update, count)
        store_part(by_hidden, 2 * hidden, grad_new * reset, count)
        store(state, 0, direct)
    elif cell == LSTM:
        admit, keep = first, load_part(gates, hidden, WIDTH, count)
        new = load_part(gates, 2 * hidden, WIDTH, count)
        show = load_part(gates, 3 * hidden, WIDTH, count)
        before = load_part(extra, 0, WIDTH, count)
        shown = tanh(fma(keep, before, admit * new))
        grad_memory = fma(grad * show, _tanh_slope(shown), load(state, padded, WIDTH))
        store_part(by_input, 0, grad_memory * new * _sigmoid_slope(admit), count)
        store_part(by_input, hidden, grad_memory * before * _sigmoid_slope(keep), count)
        store_part(by_input, 2 * hidden, grad_memory * admit * _tanh_slope(new), count)
        store_part(by_input, 3 * hidden, grad * shown * _sigmoid_slope(show), count)
        store(state, padded, grad_memory * keep)
    elif cell == RNN_TANH:
        store_part(by_input, 0, grad * _tanh_slope(first), count)
    else:
        unless_nan = if_greater(1, first, 0, grad)  # torch lets the gradient through a NaN
        store_part(by_input, 0, if_greater(first, 0, grad, unless_nan), count)


@helper(forceinline=True)
def _sigmoid_slope(value: Any) -> Any:
    return (1 - value) * value


@helper(forceinline=True)
def _tanh_slope(value: Any) -> Any:
    return fma(0 - value, value, 1)
