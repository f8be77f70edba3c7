"""The geometry of sliding windows: which input position each tap reads. Needs no numba."""

import enum
import math
from typing import NamedTuple

import numpy as np

PADDING = -1


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


class Axis(NamedTuple):
    inputs: int
    outputs: int
    taps: int
    stride: int
    padding: int
    dilation: int

    @classmethod
    def over(cls, inputs: int, taps: int, stride: int, padding: int, dilation: int) -> "Axis":
        outputs = (inputs + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
        return cls(inputs, outputs, taps, stride, padding, dilation)

    def reads(self) -> np.ndarray:
        starts = np.arange(self.outputs)[:, None] * self.stride - self.padding
        reads = starts + np.arange(self.taps) * self.dilation
        return np.where((reads >= 0) & (reads < self.inputs), reads, PADDING)


class Window(tuple[Axis, ...]):
    @property
    def inputs(self) -> int:
        return math.prod(axis.inputs for axis in self)

    @property
    def outputs(self) -> int:
        return math.prod(axis.outputs for axis in self)

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self)

    def useful_share(self) -> float:
        """The share of all reads that do not fall on padding."""
        return math.prod(float((axis.reads() != PADDING).mean()) for axis in self)

    def reads(self) -> np.ndarray:
        """[output position, tap]: the input position, or PADDING. All three count row by row."""
        reads = np.zeros((1, 1), np.int64)
        for axis in self:
            outer, inner = reads[:, None, :, None], axis.reads()[None, :, None, :]
            joined = np.where((outer < 0) | (inner < 0), PADDING, outer * axis.inputs + inner)
            reads = joined.reshape(len(reads) * axis.outputs, -1)
        return reads

    def readers(self) -> np.ndarray:
        """[input position, tap]: the output position that reads it there, or PADDING."""
        reads = self.reads()
        outputs, taps = np.nonzero(reads != PADDING)
        readers = np.full((self.inputs, self.taps), PADDING)
        readers[reads[outputs, taps], taps] = outputs
        return readers


class Filter(NamedTuple):
    """A convolution layer: its channels, and its window over one image."""

    inputs: int
    outputs: int
    depthwise: bool
    window: Window

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.inputs, *[axis.inputs for axis in self.window]

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.outputs, *[axis.outputs for axis in self.window]

    @property
    def weight_shape(self) -> tuple[int, ...]:
        depth = 1 if self.depthwise else self.inputs
        return self.outputs, depth, *[axis.taps for axis in self.window]

    @property
    def weights(self) -> int:
        return math.prod(self.weight_shape)

    @property
    def elements(self) -> int:
        """Of one image, before and after."""
        return math.prod(self.input_shape) + math.prod(self.output_shape)

    def mirrored(self) -> "Filter":
        """At stride 1, the layer that gives the input gradient from mirrored weights."""
        axes = (Axis.over(a.outputs, a.taps, 1, a.taps - 1 - a.padding, 1) for a in self.window)
        return Filter(self.outputs, self.inputs, self.depthwise, Window(axes))


class Pass(enum.IntEnum):
    """What is computed: a layer's outputs, or the gradient of its inputs or of its weights."""

    OUTPUTS = 0
    INPUTS = 1
    WEIGHTS = 2
