"""Every layer kernel, so that their speed-ups count together towards one loading of numba."""

from torchpace.kernels.layers.convolution import Convolution
from torchpace.kernels.layers.normalizing import normalize
from torchpace.kernels.layers.pooling import max_pool
from torchpace.kernels.layers.twister import fill_mask

__all__ = ["Convolution", "fill_mask", "max_pool", "normalize"]
