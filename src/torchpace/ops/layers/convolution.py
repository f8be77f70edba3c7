"""Convolutions and their gradients for contiguous float32 tensors, one image in each SIMD lane."""

import torch
from torch import Tensor

from torchpace.ops.layers.convolving import convolve
from torchpace.ops.layers.planning import plan_for
from torchpace.ops.layers.windows import Filter, Pass
from torchpace.ops.layers.winograd import FILTER_TO_POINTS, POINTS
from torchpace.ops.team import current_team

_NO_BIAS = torch.zeros(1, dtype=torch.float32, device="cpu")


class Convolution:
    """One pass of a layer, planned for a number of images and for torch's present thread count.

    With `winograd`, the layer must be a dense 3x3 one of stride 1, and every value finite.
    """

    def __init__(self, layer: Filter, kind: Pass, winograd: bool, images: int) -> None:
        self.mirrored = winograd and kind is Pass.INPUTS
        if self.mirrored:
            layer, kind = layer.mirrored(), Pass.OUTPUTS
        self.kind, self.winograd, self.team = kind, winograd, current_team()
        self.plan = plan_for(layer, kind, winograd, images, self.team.size)
        shapes = (images, *layer.output_shape), (images, *layer.input_shape), layer.weight_shape
        self.shape = shapes[kind]
        self.points_shape = (POINTS, layer.outputs * layer.inputs)

    @property
    def planning_us(self) -> float:
        """A fixed estimate of what it took to make this."""
        return 700 * len(self.plan.work) + 0.1 * sum(table.size for table in self.plan.tables)

    def __call__(self, batch: Tensor, other: Tensor, bias: Tensor | None = None) -> Tensor:
        """Filter a batch with the weight, or correlate the inputs with the output gradient."""
        if self.kind is Pass.WEIGHTS:
            return self._weight_gradient(batch, other)
        weight = other.flip(2, 3).transpose(0, 1).contiguous() if self.mirrored else other
        if self.winograd:  # with `out`, autocast leaves a product alone
            points = weight.new_empty(self.points_shape)
            weight = torch.mm(FILTER_TO_POINTS, weight.view(-1, 9).T, out=points)
        result = batch.new_empty(self.shape)
        self._run(batch, result, weight, bias)
        return result

    def _weight_gradient(self, inputs: Tensor, gradient: Tensor) -> Tensor:
        shape, copies = self.points_shape if self.winograd else self.shape, self.plan.copies
        sums = inputs.new_zeros((copies, *shape) if copies > 1 else shape)
        self._run(inputs, gradient, sums, None)
        if copies > 1:
            sums = sums.sum(0)
        if not self.winograd:
            return sums
        result = inputs.new_empty(self.shape)
        torch.mm(sums.T, FILTER_TO_POINTS, out=result.view(-1, 9))
        return result

    def _run(self, first: Tensor, second: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        scratch = first.new_empty(self.plan.scratch_bytes // 4)
        tensors = (scratch, first, second, weight, _NO_BIAS if bias is None else bias)
        addresses = (*map(Tensor.data_ptr, tensors), 0 if bias is None else 4)
        for work in self.plan.work:
            convolve(self.team, work, addresses)
