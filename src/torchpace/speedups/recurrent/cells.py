"""The kinds of recurrent layer."""

from typing import NamedTuple

from torchpace.ops import recurrent


class Cell(NamedTuple):
    operator: str  # torch's name for it
    code: int  # the kernels'
    gates: int
    states: int


GRU = Cell("gru", recurrent.GRU, gates=3, states=1)
LSTM = Cell("lstm", recurrent.LSTM, gates=4, states=2)
CELLS = (
    GRU,
    LSTM,
    Cell("rnn_tanh", recurrent.RNN_TANH, gates=1, states=1),
    Cell("rnn_relu", recurrent.RNN_RELU, gates=1, states=1),
)
