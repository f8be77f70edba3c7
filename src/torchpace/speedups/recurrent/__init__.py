"""The parts of the `compiled-rnn` speed-up."""
