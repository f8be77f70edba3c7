"""The noise of a generation, drawn again from its seed whenever it is needed."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch

from torchpace.es.workers import in_threads
from torchpace.kernels.population import noise as kernels

_DRAWS_A_TASK = 1 << 24  # a few milliseconds


@dataclass(frozen=True)
class Noise:
    """Pair `p` is members `2p` and `2p + 1`: the model plus and minus `sigma` times its noise.

    A parameter is known by its `stream`, its place among the trained parameters.
    """

    seed: int
    generation: int
    sigma: float

    def seed_for(self, *purpose: object) -> int:
        digest = hashlib.sha256(repr((self.seed, self.generation, purpose)).encode()).digest()
        return int.from_bytes(digest[:8], "little") >> 1

    def fill(self, changes: torch.Tensor, stream: int, first_pair: int) -> torch.Tensor:
        """Write the change of one pair into each row of a contiguous float32 tensor."""
        if changes.is_cpu:
            scales = np.full((len(changes), 1), self.sigma, np.float32)
            size = changes.numel() // len(changes)
            self._mix(changes, size, range(size), stream, first_pair, scales)
        else:
            generator = torch.Generator(changes.device)
            for pair, row in enumerate(changes, first_pair):
                generator.manual_seed(self.seed_for(stream, pair))
                row.normal_(0, self.sigma, generator=generator)
        return changes

    def change(self, parameter: torch.Tensor, stream: int, pair: int) -> torch.Tensor:
        room = parameter.new_empty((1, *parameter.shape), dtype=torch.float32)
        return self.fill(room, stream, pair)[0].to(parameter.dtype)

    def perturbed(self, centre: torch.Tensor, stream: int, member: int) -> torch.Tensor:
        return centre.add(self.change(centre, stream, member // 2), alpha=-1 if member % 2 else 1)

    def weighted_sum(
        self, parameter: torch.Tensor, stream: int, weights: np.ndarray
    ) -> torch.Tensor:
        """The sum over all pairs of weight times change, added in the same order everywhere."""
        total = parameter.new_zeros(parameter.shape, dtype=torch.float32)
        if total.is_cpu:
            scales, size = (weights * self.sigma).astype(np.float32)[None], total.numel()
            piece = -(-_DRAWS_A_TASK // len(weights) // kernels.BLOCK) * kernels.BLOCK
            parts = [range(start, min(start + piece, size)) for start in range(0, size, piece)]
            in_threads(lambda part: self._mix(total, size, part, stream, 0, scales), parts)
        else:
            room = torch.empty_like(total)[None]
            for pair, weight in enumerate(weights.tolist()):
                total.add_(self.fill(room, stream, pair)[0], alpha=weight)
        return total

    def _mix(
        self, out: torch.Tensor, size: int, part: range, stream: int, pair: int, scales: np.ndarray
    ) -> None:
        coordinates = self.seed, self.generation, stream, pair
        kernels.mix(out.data_ptr(), size, part.start, part.stop, *coordinates, scales)
