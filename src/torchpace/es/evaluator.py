"""Gives every member's loss: in one pass where the model allows it, and otherwise in a loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from torchpace.es.batched import REFUSALS
from torchpace.es.buffers import Buffers
from torchpace.es.draws import Draws, generators_kept
from torchpace.es.graph import Graph, NeedsLoop, Value
from torchpace.es.noise import Noise
from torchpace.es.population import Population, quietly
from torchpace.es.recorder import Recorder
from torchpace.es.trial import Trial


@dataclass(frozen=True)
class Evaluation:
    centre_loss: float
    losses: torch.Tensor
    method: str
    reason: str | None = None


class Evaluator:
    def __init__(self, model: nn.Module, parameters: list[torch.Tensor]) -> None:
        self.model, self.parameters = model, parameters
        self._verified: set[tuple[str, ...]] = set()

    def evaluate(
        self, inputs: Any, loss: Callable[[Any], Any], noise: Noise, pairs: range
    ) -> Evaluation:
        device = self.parameters[0].device
        with torch.inference_mode(False), torch.no_grad(), generators_kept(device):
            kept = before = Buffers(self.model)
            draws = Draws.seeded(device, noise.seed_for("forward"))
            trial = Trial(self.model, self.parameters, inputs, loss, noise, before, draws)
            try:
                centre = _Centre(trial)
                after = Buffers(self.model)
                evaluation = self._members(trial, centre, pairs)
                kept = before if after.became_non_finite(before) else after
            finally:
                kept.restore()
        return evaluation

    def _members(self, trial: Trial, centre: "_Centre", pairs: range) -> Evaluation:
        if not pairs:  # there are more ranks than pairs
            return Evaluation(centre.loss, torch.empty(0, dtype=torch.float64), "loop")
        try:
            graph = centre.recorder.graph(centre.leaves)
            population, losses = Population(graph, trial.noise, pairs), []
            for count, outputs in population.waves():
                if not losses:
                    self._verify(trial, centre, graph, outputs, 2 * pairs.start)
                losses.append(_on_cpu(centre.score_stacked(count, outputs)))
        except NeedsLoop as obstacle:
            return Evaluation(centre.loss, _in_a_loop(trial, pairs), "loop", str(obstacle))
        method = "kernels" if population.plan.uses_kernels else "batched"
        return Evaluation(centre.loss, torch.cat(losses), method)

    def _verify(
        self,
        trial: Trial,
        centre: "_Centre",
        graph: Graph,
        outputs: list[torch.Tensor],
        member: int,
    ) -> None:
        """Compare one member with the model itself, once for each sequence of operations.

        TorchScript, C++ extensions and NumPy can all compute where the recorder does not see.
        """
        signature = tuple(call.name for call in graph.calls)
        if signature in self._verified:
            return
        with trial.loading_members() as load:
            load(member)
            expected = tree_leaves(tree_map_only(torch.Tensor, torch.clone, trial.forward()))
        found = centre.leaves_for([stacked[0] for stacked in outputs])
        if len(found) != len(expected) or not all(map(_agree, found, expected)):
            raise NeedsLoop("part of `forward` runs outside torch's Python functions")
        self._verified.add(signature)


class _Centre:
    """The unperturbed model's run, which tells what every member has to do."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.recorder = Recorder(trial.parameters)
        outputs = trial.forward(self.recorder)
        leaves, self.structure = tree_flatten(outputs)
        self.leaves = self.recorder.symbolic(leaves)
        self.draws = Draws.now(trial.draws.device)
        # Copies, so that the recorder notices only a loss that reaches past the outputs.
        copies = tree_map_only(torch.Tensor, torch.clone, outputs)
        self.recorder.in_loss = True
        with self.recorder:
            self.loss = float(trial.score(copies))

    def leaves_for(self, outputs: Any) -> list[Any]:
        remaining = iter(outputs)
        return [next(remaining) if isinstance(leaf, Value) else leaf for leaf in self.leaves]

    def score_stacked(self, count: int, outputs: list[torch.Tensor]) -> torch.Tensor:
        def score(*member: torch.Tensor) -> torch.Tensor:
            # Copies, because a loss may write to its argument and then prove unfit for `vmap`.
            leaves = tree_map_only(torch.Tensor, torch.clone, self.leaves_for(member))
            return self.trial.score(tree_unflatten(leaves, self.structure))

        def score_alone(member: int) -> torch.Tensor:
            self.draws.restore()
            return score(*(stacked[member] for stacked in outputs))

        try:
            return quietly(lambda: [torch.vmap(score)(*outputs)])[0]
        except REFUSALS:  # it uses `.item()`, NumPy, random numbers or a branch
            return torch.stack([_on_cpu(score_alone(member)) for member in range(count)])


def _in_a_loop(trial: Trial, pairs: range) -> torch.Tensor:
    losses = []
    with trial.loading_members() as load:
        for member in range(2 * pairs.start, 2 * pairs.stop):
            load(member)
            losses.append(_on_cpu(trial.score(trial.forward())))
    return torch.stack(losses)


def _on_cpu(losses: torch.Tensor) -> torch.Tensor:
    return losses.cpu().to(torch.float64, copy=True)


def _agree(found: Any, expected: Any) -> bool:
    """Loosely: rounding may flip an `argmax` or a sign, while a missed layer changes everything."""
    if not isinstance(found, torch.Tensor) or not isinstance(expected, torch.Tensor):
        return type(found) is type(expected)
    if found.shape != expected.shape or not expected.numel():
        return found.shape == expected.shape
    tolerance = 1e-4 if expected.dtype.itemsize >= 4 else 5e-2
    found, expected = _on_cpu(found), _on_cpu(expected)
    scale = float(expected.nan_to_num(0, 0, 0).abs().mean())
    close = torch.isclose(found, expected, tolerance, tolerance * scale, equal_nan=True)
    return bool(close.double().mean() >= 0.9)
