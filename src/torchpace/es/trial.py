"""One generation's model, inputs and loss, and how to run them for a single member."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from torchpace.es.buffers import Buffers
from torchpace.es.draws import Draws
from torchpace.es.noise import Noise


@dataclass(frozen=True)
class Trial:
    """Every member starts from the same `buffers` and makes the same random `draws`."""

    model: nn.Module
    parameters: list[torch.Tensor]
    inputs: Any
    loss: Callable[[Any], Any]
    noise: Noise
    buffers: Buffers
    draws: Draws

    def forward(self, mode: Any = None) -> Any:
        self.draws.restore()
        inputs = tree_map_only(
            torch.Tensor, torch.clone, self.inputs
        )  # `forward` may write to them
        with mode or contextlib.nullcontext():
            if type(inputs) is tuple:
                return self.model(*inputs)
            return self.model(**inputs) if isinstance(inputs, Mapping) else self.model(inputs)

    def score(self, outputs: Any) -> torch.Tensor:
        returned = self.loss(outputs)
        try:
            score = (
                returned
                if torch.is_tensor(returned)
                else torch.tensor(float(returned), dtype=torch.float64)
            )
        except (TypeError, ValueError):
            raise TypeError(f"loss must return a number, not {type(returned).__name__}") from None
        if score.numel() != 1:
            raise ValueError(f"loss must return one number, not shape {tuple(score.shape)}")
        return score.reshape(())

    @contextlib.contextmanager
    def loading_members(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that makes the model one member. The weights return afterwards."""
        centres = [parameter.clone() for parameter in self.parameters]
        drawn: dict[int, list[torch.Tensor]] = {}

        def load(member: int) -> None:
            pair, mirrored = divmod(member, 2)
            if pair not in drawn:
                drawn.clear()
                drawn[pair] = [self.noise.change(c, at, pair) for at, c in enumerate(centres)]
            self.buffers.restore()
            for parameter, centre, change in zip(self.parameters, centres, drawn[pair]):
                torch.add(centre, change, alpha=-1 if mirrored else 1, out=parameter)

        try:
            yield load
        finally:
            for parameter, centre in zip(self.parameters, centres):
                parameter.copy_(centre)


def on_cpu(numbers: torch.Tensor) -> torch.Tensor:
    """A float64 copy."""
    return numbers.cpu().to(torch.float64, copy=True)
