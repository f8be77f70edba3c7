"""GRU, LSTM and plain RNN layers, forward and backward.

A stack of layers is run as sweeps: one direction of one layer over all its time steps. Sequences
are stored as `PackedSequence` stores them: the rows of step 0, then those of step 1, and so on,
with the longest sequences first.
"""
