"""The kinds of recurrent cell and the sizes of a sweep, as Python and the kernels both see them."""

from typing import NamedTuple

RNN_TANH, RNN_RELU, GRU, LSTM = range(4)
OPERATORS = {RNN_TANH: "rnn_tanh", RNN_RELU: "rnn_relu", GRU: "gru", LSTM: "lstm"}
GATE_COUNTS = {RNN_TANH: 1, RNN_RELU: 1, GRU: 3, LSTM: 4}


class SweepSpec(NamedTuple):
    cell: int
    gate_count: int
    hidden: int
    steps: int
    batch: int
    rows: int  # of all steps together
    reverse: bool
