"""Gives every member's loss: in one pass where the model allows it, and otherwise in a loop."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from torchpace.es.buffers import Buffers
from torchpace.es.centre import Centre
from torchpace.es.draws import Draws, generators_kept
from torchpace.es.graph import NeedsLoop
from torchpace.es.memory import Memory
from torchpace.es.noise import Noise
from torchpace.es.population import Population
from torchpace.es.trial import Trial, as_losses

_UNSEEN = "part of `forward` runs outside torch's Python functions, as TorchScript does"


@dataclass(frozen=True)
class Evaluation:
    centre_loss: float
    losses: torch.Tensor
    method: str
    reason: str | None = None


class Evaluator:
    def __init__(self, model: nn.Module, parameters: list[torch.Tensor]) -> None:
        self.model, self.parameters = model, parameters
        self._faithful: dict[tuple[str, ...], bool] = {}  # by the graph's sequence of operations
        self._memories: dict[int, Memory] = defaultdict(Memory)  # by thread

    def evaluate(
        self, inputs: Any, loss: Callable[[Any], Any], noise: Noise, pairs: range
    ) -> Evaluation:
        device = self.parameters[0].device
        with torch.inference_mode(False), torch.no_grad(), generators_kept(device):
            kept = before = Buffers(self.model)
            draws = Draws.seeded(device, noise.seed_for("forward"))
            trial = Trial(self.model, self.parameters, inputs, loss, noise, before, draws)
            try:
                with _eagerly():
                    centre = Centre(trial)
                after = Buffers(self.model)
                evaluation = self._members(centre, pairs)
                kept = before if after.became_non_finite(before) else after
            finally:
                kept.restore()
        return evaluation

    def _members(self, centre: Centre, pairs: range) -> Evaluation:
        if not pairs:  # there are more ranks than pairs
            return Evaluation(centre.loss, as_losses([]), "loop")
        try:
            with _eagerly():
                return self._in_one_pass(centre, pairs)
        except NeedsLoop as obstacle:
            reason = str(obstacle)
        return Evaluation(centre.loss, _in_a_loop(centre.trial, pairs), "loop", reason)

    def _in_one_pass(self, centre: Centre, pairs: range) -> Evaluation:
        graph = centre.recorder.graph(centre.leaves)
        signature = tuple(call.name for call in graph.calls)
        if not self._faithful.get(signature, True):
            raise NeedsLoop(_UNSEEN)
        population, losses = Population(graph, centre.trial.noise, pairs), []
        for count, outputs in population.waves(self._memories):
            if signature not in self._faithful:
                first = [stacked[0] for stacked in outputs]
                self._faithful[signature] = centre.confirms(pairs.start, first)
                if not self._faithful[signature]:
                    raise NeedsLoop(_UNSEEN)
            losses.append(centre.score_stacked(count, outputs))
        method = "kernels" if population.plan.uses_kernels else "batched"
        return Evaluation(centre.loss, torch.cat(losses), method)


@contextlib.contextmanager
def _eagerly() -> Iterator[None]:
    """Without `torch.compile`, or `vmap`'s warnings about its own speed."""
    # A filter would have every warning that Python shows only once shown again each generation.
    torch._C._functorch._set_vmap_fallback_warning_enabled(False)  # type: ignore[attr-defined]
    try:
        with torch.compiler.set_stance("force_eager"):
            yield
    finally:
        torch._C._functorch._set_vmap_fallback_warning_enabled(True)  # type: ignore[attr-defined]


def _in_a_loop(trial: Trial, pairs: range) -> torch.Tensor:
    with trial.loading_members(pairs) as members:
        return as_losses([float(trial.score(trial.forward())) for _ in members])
