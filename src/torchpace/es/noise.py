"""The noise of a generation, drawn again from its seed whenever it is needed."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np
import torch

from torchpace.es.workers import in_threads, thread_count
from torchpace.kernels.population import noise as kernels

_DRAWS_A_TASK = 1 << 19  # a fraction of a millisecond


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

    def write(self, out: int, centre: int, size: int, stream: int, pairs: range) -> None:
        """`kernels.draw`, on addresses of float32s."""
        key = self.seed, self.generation, stream
        kernels.draw(out, centre, size, key, (pairs.start, pairs.stop), self.sigma)

    def changes(self, parameter: torch.Tensor, stream: int, pairs: range) -> torch.Tensor:
        """Sigma times the noise, in a row for each pair."""
        changes = parameter.new_empty((len(pairs), *parameter.shape), dtype=torch.float32)
        if changes.is_cpu:
            self.write(changes.data_ptr(), 0, parameter.numel(), stream, pairs)
        else:
            generator = torch.Generator(changes.device)
            for pair, row in zip(pairs, changes):
                generator.manual_seed(self.seed_for(stream, pair))
                row.normal_(0, self.sigma, generator=generator)
        return changes.to(parameter.dtype)

    def change(self, parameter: torch.Tensor, stream: int, pair: int) -> torch.Tensor:
        return self.changes(parameter, stream, range(pair, pair + 1))[0]

    def perturbed(self, centre: torch.Tensor, stream: int, member: int) -> torch.Tensor:
        return centre.add(self.change(centre, stream, member // 2), alpha=-1 if member % 2 else 1)

    def weighted_sums(
        self, parameters: list[torch.Tensor], weights: np.ndarray
    ) -> list[torch.Tensor]:
        """For each parameter, the sum over pairs of weight times change, in a fixed order."""
        totals = [like.new_zeros(like.shape, dtype=torch.float32) for like in parameters]
        piece = math.ceil(_DRAWS_A_TASK / len(weights) / kernels.BLOCK) * kernels.BLOCK
        scales, parts = (weights * self.sigma).astype(np.float32), []
        for stream, total in enumerate(totals):
            if total.is_cpu:
                key, size = (self.seed, self.generation, stream), total.numel()
                for start in range(0, size, piece):
                    parts.append((total.data_ptr(), start, min(start + piece, size), key))
            else:
                for pair, weight in enumerate(weights.tolist()):
                    total.add_(self.change(total, stream, pair), alpha=weight)
        in_threads(lambda part, _: kernels.mix(*part, scales), parts, thread_count())
        return totals
