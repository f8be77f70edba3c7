"""The convolution kernels."""

from torchpace.ops.layers.convolution import Convolution

__all__ = ["Convolution"]
