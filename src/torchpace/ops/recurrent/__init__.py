"""The recurrences of GRU, LSTM and plain RNN layers, forward and backward.

Sequences are stored as `PackedSequence` stores them: the rows of step 0, then those of step 1,
and so on, with the sequences that go on longest first.
"""

RNN_TANH, RNN_RELU, GRU, LSTM = range(4)
