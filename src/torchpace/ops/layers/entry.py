"""Every layer kernel, so that their speed-ups count together towards one loading of numba."""

from torchpace.ops.layers.convolution import Convolution
from torchpace.ops.layers.normalizing import normalize
from torchpace.ops.layers.pooling import max_pool
from torchpace.ops.layers.twister import fill_mask

__all__ = ["Convolution", "fill_mask", "max_pool", "normalize"]
