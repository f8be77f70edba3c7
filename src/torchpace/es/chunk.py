"""The values of a few mirrored pairs as they pass through the model together."""

import math
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchpace.es.graph import Value
from torchpace.es.noise import Noise
from torchpace.kernels.population.primitives import LANES

_SMALL = 16_384  # floats; malloc reuses smaller blocks by itself


class Memory(threading.local):
    """Hands a thread its large blocks again, still in the cache and without page faults."""

    def __init__(self) -> None:
        self._free: list[torch.Tensor] = []

    def floats(self, *shape: int) -> torch.Tensor:
        size = math.prod(shape)
        if size < _SMALL:
            return torch.empty(shape, dtype=torch.float32, device="cpu")
        fitting = [at for at, block in enumerate(self._free) if size <= len(block) <= 4 * size]
        if fitting:
            block = self._free.pop(fitting[-1])
        else:
            block = torch.empty(size, dtype=torch.float32, device="cpu")
        # The array lives as long as any view of the tensor does, which tells when it is free.
        lease: np.ndarray = block.numpy()
        weakref.finalize(lease, self._free.append, block)
        return torch.from_numpy(lease)[:size].view(shape)


class Chunk:
    """Holds each value in the forms that steps ask for, and converts between them.

    `members` is a tensor for each member, `stacked` is one tensor with members first, and `lanes`
    is the layout of our kernels. A parameter is drawn when first used; its `changes` are the
    differences from the centre, one for each pair.
    """

    def __init__(
        self, parameters: list[torch.Tensor], noise: Noise, pairs: range, memory: Memory
    ) -> None:
        self.parameters, self.noise, self.pairs, self.memory = parameters, noise, pairs, memory
        self.size = 2 * len(pairs)
        self._forms: dict[Value, dict[str, Any]] = {}

    def put(self, value: Value, **forms: Any) -> None:
        self._forms.setdefault(value, {}).update(forms)

    def drop(self, value: Value) -> None:
        self._forms.pop(value, None)

    def members(self, value: Value) -> Sequence[torch.Tensor]:
        return self._form(value, "members", lambda: self.stacked(value).unbind())

    def stacked(self, value: Value) -> torch.Tensor:
        return self._form(value, "stacked", lambda: self._stack(value))

    def lanes(self, value: Value) -> torch.Tensor:
        return self._form(value, "lanes", lambda: to_lanes(self.stacked(value)))

    def changes(self, value: Value) -> torch.Tensor:
        return self._form(value, "changes", lambda: self._draw(value))

    def new_lanes(self, value: Value) -> torch.Tensor:
        self.put(value, lanes=self.memory.floats(self.size, *lanes_shape(value.shape)))
        return self.lanes(value)

    def _form(self, value: Value, name: str, make: Callable[[], Any]) -> Any:
        forms = self._forms.setdefault(value, {})
        if name not in forms:
            forms[name] = make()
        return forms[name]

    def _stack(self, value: Value) -> torch.Tensor:
        forms = self._forms[value]
        if "members" in forms:
            return torch.stack(forms["members"])
        if "lanes" in forms:
            return forms["lanes"].movedim(-1, 2).flatten(1, 2)[:, : value.shape[0]].contiguous()
        assert value.stream is not None
        centre, changes = self.parameters[value.stream], self.changes(value)
        both = self._room(centre, len(changes), 2, dtype=value.dtype)
        torch.add(centre, changes, out=both[:, 0])
        torch.sub(centre, changes, out=both[:, 1])
        return both.flatten(0, 1)

    def _draw(self, value: Value) -> torch.Tensor:
        assert value.stream is not None
        room = self._room(self.parameters[value.stream], len(self.pairs), dtype=torch.float32)
        return self.noise.fill(room, value.stream, self.pairs.start).to(value.dtype)

    def _room(self, like: torch.Tensor, *counts: int, dtype: torch.dtype) -> torch.Tensor:
        if like.is_cpu and dtype == torch.float32:
            return self.memory.floats(*counts, *like.shape)
        return like.new_empty((*counts, *like.shape), dtype=dtype)


@dataclass(frozen=True)
class Step:
    reads: list[Value]
    writes: list[Value]
    run: Callable[[Chunk], None]
    in_lanes: bool = True
    scratch_bytes: int = 0  # for each member


def lanes_shape(shape: Sequence[int]) -> tuple[int, ...]:
    return (-(-shape[0] // LANES), *shape[1:], LANES)


def to_lanes(stacked: torch.Tensor) -> torch.Tensor:
    members, samples, *features = stacked.shape
    if samples % LANES:
        filler = stacked.new_zeros((members, -samples % LANES, *features))
        stacked = torch.cat([stacked, filler], 1)
    return stacked.unflatten(1, (-1, LANES)).movedim(2, -1).contiguous()
